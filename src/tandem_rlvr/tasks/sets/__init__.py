"""Whole problem sets: the built-in ones, their audit, and worked examples."""
