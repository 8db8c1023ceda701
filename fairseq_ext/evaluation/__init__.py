"""Metrics and their reports. Nothing here imports torch or fairseq."""
