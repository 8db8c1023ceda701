"""The tasks that fairseq registers: thin adapters from its flags and batches to the core."""

from fairseq_ext.tasks import bilingual, hub, mbart, multilingual

__all__ = ["bilingual", "hub", "mbart", "multilingual"]
