"""The tasks that fairseq registers: thin adapters from its flags and batches to the decoder."""

from fairseq_ext.compat import remedies
from fairseq_ext.tasks import bilingual, hub, mbart, multilingual

__all__ = ["bilingual", "hub", "mbart", "multilingual"]

remedies.apply()
