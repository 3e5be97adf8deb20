"""The memory and disk that a run needs, estimated before anything loads."""
