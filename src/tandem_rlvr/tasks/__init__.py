"""What is asked and how it is judged: problems, their prompts and verifiers, and rewards."""
