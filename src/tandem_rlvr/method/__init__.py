"""The method in plain Python: no torch, vLLM, verl or Ray."""
