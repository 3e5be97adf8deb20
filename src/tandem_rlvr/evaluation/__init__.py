"""Evaluating a model alone and with a junior. eval/README.md gives the protocols and the files."""
