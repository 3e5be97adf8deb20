"""Records, seeds, settings, the recipe protocol and the run folder: no torch, vLLM, verl or Ray."""
