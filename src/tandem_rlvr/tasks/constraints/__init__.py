"""The constraints task: IFEval's instructions, which a program can check."""
