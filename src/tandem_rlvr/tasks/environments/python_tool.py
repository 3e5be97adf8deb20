"""The tool of RL_ENV=python, which runs a program in the sandbox that also judges code."""

from tandem_rlvr.tasks.code.judge import fault_of
from tandem_rlvr.tasks.code.sandbox.pool import shared_pool
from tandem_rlvr.tasks.code.sandbox.worker import Trial

MOST_BYTES = 1 << 20  # of a program's output that are decoded. The limit on an observation cuts far earlier.


def python(code: str) -> str:
    """Run a Python program and return what it prints. Each call starts afresh, and keeps no variables."""
    outcome = shared_pool().run(Trial({"kind": "script", "prelude": "", "code": code}))
    printed = outcome.stdout[:MOST_BYTES].decode(errors="replace").rstrip()
    if fault := fault_of(outcome):
        return f"Error: {fault[1]}" + (f"\nUntil then it printed:\n{printed}" if printed else "")
    return printed or "The program printed nothing. Use print() to see a value."
