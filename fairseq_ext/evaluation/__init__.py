"""Metrics, detectors of hallucinations, and their reports. Nothing here imports torch or fairseq."""
