"""vLLM behind the method's engine protocol."""
