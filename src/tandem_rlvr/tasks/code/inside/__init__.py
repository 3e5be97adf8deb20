"""What runs inside the sandbox. Every test forks it, so it imports nothing else of ours, and stays small."""
