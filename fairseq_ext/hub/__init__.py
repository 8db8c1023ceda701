"""Models from the Hugging Face hub or a folder. Importing this package needs `transformers` and `peft`."""

import importlib.util

from fairseq_ext.errors import InputError

if not all(importlib.util.find_spec(name) for name in ("transformers", "peft")):
    raise InputError("hub models need Python 3.11, transformers and peft: install fairseq-ext with its extra [hub]")
