"""A verifier of steps, set on a generator's solutions or on labelled ones."""
