"""From a path or a name to loaded models. Each has a backend, a layout, a tokenizer and a fingerprint."""
