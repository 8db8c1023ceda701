"""Procedures that run many decodings."""
