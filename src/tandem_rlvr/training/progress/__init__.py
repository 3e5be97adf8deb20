"""What a step says about a run: its metrics, its line in the terminal, and signs of trouble."""
