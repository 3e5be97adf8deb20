"""Checkpoints: finding and sizing them, tiny ones for checks, and plain decoding to check the engines against."""
