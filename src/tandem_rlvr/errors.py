class TandemError(Exception):
    """A fault that the user can mend. Its message names the cause and is shown without a traceback."""
