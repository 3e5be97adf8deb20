"""Tandem RLVR. The public surface is the `tandem` command, its variables and its files; these modules are internal."""
