"""Whole sets of problems: the built-in ones, their audit, and worked examples."""
