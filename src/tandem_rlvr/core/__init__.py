"""The words of the method: problems, responses, rows, roles, schedules, seeds and settings. It needs no torch."""
