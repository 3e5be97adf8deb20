"""Verify and revise: a generator answers, a verifier judges, and a rejected answer is tried again."""
