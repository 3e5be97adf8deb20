"""Reading, checking and building problem sets."""
