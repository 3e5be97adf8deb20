"""Evaluating a verifier of steps, on a generator's solutions or on labelled ones."""
