"""A study small enough for a CPU, on a task built to have a jargon. docs/RESULTS.md gives its outcome."""
