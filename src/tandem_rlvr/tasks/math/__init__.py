"""Maths problems, whose answer goes in a box."""
