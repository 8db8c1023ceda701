"""The store of translations with their teacher's top-k distributions. Reading it needs only NumPy."""

from fairseq_ext.data.soft_targets.reader import Store

__all__ = ["Store"]
