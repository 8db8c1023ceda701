"""What fairseq 0.12.2 needs to run today."""
