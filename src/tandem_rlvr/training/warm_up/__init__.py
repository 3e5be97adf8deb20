"""Supervised fine-tuning on demonstrations, which teaches a model the format that a recipe needs."""
