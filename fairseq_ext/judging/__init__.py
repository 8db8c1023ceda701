"""Says, without a reference, what is wrong with a translation. Nothing here imports torch or fairseq at its top."""
