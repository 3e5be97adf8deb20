"""The code task: a Python program, judged by tests in a sandbox."""
