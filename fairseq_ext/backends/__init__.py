"""One decoding step of one model."""
