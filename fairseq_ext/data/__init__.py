"""What is kept on disk: stores of soft targets, subword models, and digests of files."""
