"""The `fairseq-ext` command: what fairseq has no command for."""
