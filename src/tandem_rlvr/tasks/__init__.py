"""The tasks. A task says how a problem is asked, and how a response to it is judged."""
