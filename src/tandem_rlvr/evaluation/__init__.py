"""Solo, handoff, legibility and drift. eval/README.md gives the protocols and the files."""
