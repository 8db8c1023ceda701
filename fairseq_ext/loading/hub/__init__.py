"""Models from the Hugging Face hub or a folder. Importing this package needs `transformers` and `peft`."""

import sys

from fairseq_ext.errors import InputError
from fairseq_ext.libraries import require

if sys.version_info < (3, 11):
    raise InputError("hub models need Python 3.11, and fairseq-ext's extra [hub]")
require("a hub model", "transformers", "peft")
