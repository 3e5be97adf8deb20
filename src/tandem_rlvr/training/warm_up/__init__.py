"""Teaching a model to write in Tango's steps, by supervised fine-tuning."""
