"""Environments, which answer the assistant's turns: a user's class or functions, the sandbox, and OpenEnv servers."""
