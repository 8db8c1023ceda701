"""The tasks that fairseq registers: thin adapters from its flags and batches to the decoder."""

from fairseq_ext.compat import remedies
from fairseq_ext.criterions import topk_distillation  # fairseq itself imports only tasks and models
from fairseq_ext.tasks import bilingual, hub, mbart, multilingual

__all__ = ["bilingual", "hub", "mbart", "multilingual", "topk_distillation"]

remedies.apply()
