"""What a response earns: the built-in rewards, which follow from a task's verdict, and a user's own function."""
