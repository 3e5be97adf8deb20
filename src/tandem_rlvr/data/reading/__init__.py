"""Turning a user's file into problems."""
