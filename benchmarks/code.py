"""The judge of programs against verl's prime_code, on the same programs and cores."""

import json
import os
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.code.sandbox.pool import shared_pool

# All are right and quick, so that every test runs and the time is the judge's own. Each is a body, and what it gives.
BODIES: list[tuple[str, Callable[[list[int]], int]]] = [
    ("best = 0\n    for x in a:\n        best += x\n    return best", sum),
    ("import heapq\n    heapq.heapify(a)\n    return a[0]", min),
    ("return sorted(a)[-1]", max),
    ("from collections import Counter\n    return len(Counter(a))", lambda numbers: len(set(numbers))),
]
TESTS = {"one_test": 1, "ten_tests": 10}
Job = tuple[str, str]  # a response, and its tests as JSON


def bench_code(programs: int, endurance: int, repeats: int, out: Path) -> None:
    cores, seconds = shared_pool().size, defaultdict(list)
    with ThreadPoolExecutor(cores) as threads, ProcessPoolExecutor(cores, get_context("spawn")) as processes:
        judges = {"ours": lambda jobs: threads.map(_ours, jobs), "prime_code": lambda jobs: processes.map(_prime, jobs)}
        for judge in judges.values():  # neither's start-up counts
            list(judge([_job(number, 1) for number in range(8 * cores)]))
        for _, case in interleaved([f"{name} {size}" for size in TESTS for name in judges], repeats):
            name, size = case.split()
            jobs, began = [_job(number, TESTS[size]) for number in range(programs)], time.perf_counter()
            if (passed := sum(judges[name](jobs))) < programs:
                raise TandemError(
                    f"{name} passed only {passed} of {programs} right programs, so its time means nothing."
                )
            seconds[f"{name}_{size}"].append(time.perf_counter() - began)
        processes.shutdown()
        memory = {}
        for start in range(0, endurance, 1000):
            list(judges["ours"](_job(number, 1) for number in range(start, min(endurance, start + 1000))))
            memory[min(endurance, start + 1000)] = _mebibytes()
    comparisons = {f"code_vs_prime_code_{size}": (f"ours_{size}", f"prime_code_{size}") for size in TESTS}
    details = {"programs": programs, "sandbox": shared_pool().layers, "mebibytes_after_programs": memory}
    write_summary(out, seconds, comparisons, details)
    for count in dict.fromkeys([min(memory), max(memory)]) if memory else ():
        print(f"The judge and its servers held {memory[count]:.1f} MiB after {count:,} programs.")


def _job(number: int, tests: int) -> Job:
    """Scripts and functions in turn."""
    draws, (body, answer) = random.Random(number), BODIES[number // 2 % len(BODIES)]
    lists = [[draws.randrange(1000) for _ in range(50)] for _ in range(tests)]
    source, cases = f"# {number}\ndef solve(a):\n    {body}\n", {"outputs": [str(answer(each)) for each in lists]}
    if number % 2:
        return f"```python\n{source}```", json.dumps(cases | {"inputs": list(map(str, lists)), "fn_name": "solve"})
    source += "print(solve(list(map(int, input().split()))))\n"
    return f"```python\n{source}```", json.dumps(cases | {"inputs": [" ".join(map(str, each)) for each in lists]})


def _ours(job: Job) -> bool:
    return code.verify(Problem("bench", 0, [], job[1], "", task="code"), job[0]).correct


def _prime(job: Job) -> bool:
    """At its fastest: imported without verl and torch, which it would fork twice for each program."""
    if "prime_code" not in sys.modules:
        import multiprocessing

        multiprocessing.set_start_method("fork", force=True)
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        verl: Any = find_spec("verl")
        sys.path.append(str(Path(verl.origin).parent / "utils/reward_score"))
    from prime_code import compute_score

    return compute_score(*job, continuous=True)[0] == 1


def _mebibytes() -> float:
    total = 0
    for process in (own := psutil.Process(), *own.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return round(total / 2**20, 1)
