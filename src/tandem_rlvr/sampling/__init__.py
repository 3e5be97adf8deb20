"""What a recipe declares, the `Cast` that its episodes write with, and the one loop that runs episodes."""
