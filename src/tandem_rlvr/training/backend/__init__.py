"""The driver's process, where a recipe meets verl and Ray."""
