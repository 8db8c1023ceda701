"""Fast ensemble and contrastive decoding for fairseq. Load it with `--user-dir fairseq_ext`."""

from fairseq_ext.errors import InputError, ModelError

__all__ = ["InputError", "ModelError"]
