"""A process that compares answers under hard limits. It reads one JSON line, and writes one in reply."""

import json
import os
import resource
import signal
import sys
from typing import Any

CPU_SECONDS = 3
MEMORY_BYTES = 2 << 30
FORBIDDEN_EVENTS = (
    "os.exec",
    "os.fork",
    "os.kill",
    "os.posix_spawn",
    "os.remove",
    "os.rename",
    "os.rmdir",
    "os.system",
    "os.truncate",
    "shutil.",
    "socket.",
    "subprocess.",
)


def _forbid_side_effects(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that forbids files, processes and sockets, in case SymPy's parser should ever evaluate an answer's
    text.
    """
    if event.startswith(FORBIDDEN_EVENTS) or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError(f"an answer tried {event}")


def main() -> None:
    from tandem_rlvr.tasks.math.grading.compare import equivalent, is_understood

    replies, sys.stdout = sys.stdout, sys.stderr
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when we end
    equivalent(r"\frac{x}{\sqrt{2}}", r"\frac{\sqrt{2}}{2}x")  # the parser's first use is slow, and no answer's fault
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    sys.addaudithook(_forbid_side_effects)
    print("{}", file=replies, flush=True)
    for line in sys.stdin:
        patience, *texts = json.loads(line)
        # SIGPROF ends the process even inside C code, and counts CPU time, so a busy machine changes no verdict.
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS * patience)
        try:
            reply: dict[str, Any] = {"correct": bool(equivalent(*texts) if len(texts) == 2 else is_understood(*texts))}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"[:200]}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
