"""Writing one response, alone or in turns, on any engine."""
