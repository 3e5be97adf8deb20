"""Resolving a run's defaults, variables and overrides into its checked settings."""
