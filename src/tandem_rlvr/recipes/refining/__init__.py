"""Verifying and revising: the evaluation that CoVerRL, TTRL, STV and ViL share, each with its own dialogue."""
