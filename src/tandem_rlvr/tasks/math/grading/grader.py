"""Grading a response, safely from any thread, Ray worker or event loop."""

import atexit
import importlib.util
import json
import os
import queue
import re
import selectors
import signal
import subprocess
import sys
from decimal import Decimal
from functools import cache, lru_cache
from importlib import metadata
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack.versions import REINSTALL
from tandem_rlvr.tasks.math.grading.extract import box_spans, final_answer
from tandem_rlvr.tasks.math.grading.normalize import normalize, without_spaces
from tandem_rlvr.tasks.math.grading.numbers import exact_value, same_number
from tandem_rlvr.tasks.verdict import Verdict

RULE_VERSION = 3  # raise it with any change that can alter a verdict
MAX_ANSWER_CHARACTERS = 1000
WALL_SECONDS = 15  # backs up the worker's own limit on CPU time
START_SECONDS = 120
PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


def grade(response: str, gold: str, patience: int = 1) -> Verdict:
    """Grade a response against the gold answer. `patience` multiplies the time limits."""
    return _grader(os.getpid()).grade(response, gold, patience)


@lru_cache(maxsize=1 << 16)
def understands(gold: str) -> bool:
    """Say whether the gold can be parsed. One that cannot is matched only by an answer with the same spelling."""
    if PLAIN_NUMBER.fullmatch(gold.strip()):
        return True
    if len(gold) > MAX_ANSWER_CHARACTERS:
        return False
    text = _normal_gold(gold)
    # A data set has thousands of golds, but few shapes of them.
    shape = text if re.search("[,_]", text) else re.sub(r"[1-9]\d*", "2", text)
    return exact_value(without_spaces(text)) is not None or _understands(shape)


@lru_cache(maxsize=1 << 16)
def _understands(normal: str) -> bool:
    return _grader(os.getpid()).ask(normal).correct


def _normal_gold(gold: str) -> str:
    """Normalise a gold answer, which may be given as a sentence with a box in it."""
    return normalize((len(box_spans(gold)) == 1 and final_answer(gold)) or gold)


def grader_identity() -> dict[str, Any]:
    _grader(os.getpid())
    return {"rule": RULE_VERSION, "math_verify": metadata.version("math-verify")}


@cache
def _grader(process_id: int) -> "Grader":
    """Return the grader of this process. A forked child gets its own, since it must not share its parent's pipes."""
    grader = Grader(workers=min(8, len(os.sched_getaffinity(0))))
    atexit.register(grader.close)
    return grader


class Grader:
    def __init__(self, workers: int) -> None:
        if importlib.util.find_spec("math_verify") is None:
            raise TandemError(f"math-verify is not installed, and nothing is graded without it. {REINSTALL}")
        self._workers = [_Worker() for _ in range(workers)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()  # last in, first out: a second starts only under load
        for worker in self._workers:
            self._idle.put(worker)

    def grade(self, response: str, gold: str, patience: int = 1) -> Verdict:
        answer = final_answer(response)
        if answer is None:
            return Verdict(False, "no_answer")
        if answer == gold.strip():
            return Verdict(True)
        if max(len(answer), len(gold)) > MAX_ANSWER_CHARACTERS:
            if PLAIN_NUMBER.fullmatch(answer) and PLAIN_NUMBER.fullmatch(gold.strip()):
                return Verdict(Decimal(answer) == Decimal(gold))
            return Verdict(False, "error", f"over {MAX_ANSWER_CHARACTERS} characters")
        answer, gold = normalize(answer), _normal_gold(gold)
        if not answer:
            return Verdict(False, "no_answer")
        given, wanted = without_spaces(answer), without_spaces(gold)
        plain = given == wanted or (None if "," in given + wanted else same_number(given, wanted))
        return self.ask(answer, gold, patience=patience) if plain is None else Verdict(plain)

    def ask(self, *texts: str, patience: int = 1) -> Verdict:
        """Ask a worker whether two normalised texts are equivalent, or, given one text, whether it can be parsed."""
        worker = self._idle.get()
        try:
            return worker.ask(texts, patience)
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop()


class _Worker:
    """One grading process, which starts when it is first needed, and again after it has died."""

    def __init__(self) -> None:
        self._process: Any = None

    def ask(self, texts: tuple[str, ...], patience: int) -> Verdict:
        try:
            if self._process is None or self._process.poll() is not None:
                self._start()
            self._process.stdin.write(json.dumps([patience, *texts]).encode() + b"\n")
            reply = self._reply(WALL_SECONDS * patience)
        except BrokenPipeError:
            reply = b""
        except BaseException:
            self.stop()  # its late reply would be taken for the next one's
            raise
        if reply:
            outcome = json.loads(reply)
            return Verdict(False, "error", outcome["error"]) if "error" in outcome else Verdict(outcome["correct"])
        status = self.stop()
        if reply is None or status == -signal.SIGPROF:
            return Verdict(False, "timeout")
        return Verdict(False, "error", f"the grading worker died with status {status}")

    def _start(self) -> None:
        self.stop()
        variables = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tandem_rlvr.tasks.math.grading.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=variables | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        )
        if not self._reply(START_SECONDS):
            raise TandemError(f"The grading worker did not start; its error is above. {REINSTALL}")

    def _reply(self, seconds: float) -> bytes | None:
        """Return the process's next line. The result is None if the time ran out, and empty if the process ended."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            return self._process.stdout.readline() if selector.select(seconds) else None

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process is None:
            return None
        with process:
            process.kill()
        return process.returncode
