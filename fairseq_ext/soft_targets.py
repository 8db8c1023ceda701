"""The public name of the store's reader, which needs only NumPy."""

from fairseq_ext.data.soft_targets import Store

__all__ = ["Store"]
