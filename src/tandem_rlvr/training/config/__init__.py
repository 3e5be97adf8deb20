"""From defaults, variables and overrides to the checked settings of a run."""
