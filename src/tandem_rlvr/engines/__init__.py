"""vLLM, behind the engine protocol of `core`."""
