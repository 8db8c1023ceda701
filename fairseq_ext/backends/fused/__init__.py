"""A transformer written for decoding alone."""
