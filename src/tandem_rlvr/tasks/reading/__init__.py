"""From a user's file to problems."""
