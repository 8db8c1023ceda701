"""fairseq's own checkpoints. Importing a module of this package imports fairseq."""
