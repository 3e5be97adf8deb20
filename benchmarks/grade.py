"""The grader against stock math-verify. Each timing is a fresh process, so that no cache carries over."""

import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.summary import interleaved, write_summary
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.data.reading.text_files import all_readable, json_rows, read_text


def bench_grade(file: Path, repeats: int, out: Path) -> None:
    require_no_input(out, [file])
    rows = [row for _, row in all_readable(json_rows(read_text(file), str(file)), str(file))]
    if not rows or not all({"response", "gold"} <= row.keys() for row in rows):
        raise TandemError(f"Each line of {file} needs a response and a gold.")
    pairs = [(row["response"], row["gold"]) for row in rows]
    seconds, accepted = defaultdict(list), {}
    for _, case in interleaved(("ours", "stock"), repeats):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            with_start_up, grading, accepted[case] = process.submit(_time, case, pairs).result()
        seconds[case].append(grading)
        seconds[f"{case}_with_start_up"].append(with_start_up)
    comparisons = {f"grade_vs_stock{kind}": (f"ours{kind}", f"stock{kind}") for kind in ("", "_with_start_up")}
    write_summary(out, seconds, comparisons, {"responses": len(pairs), "accepted": accepted})


def _time(case: str, pairs: list[tuple[str, str]]) -> tuple[float, float, int]:
    """One response at a time. Start-up is the imports and a first symbolic comparison."""
    began = time.perf_counter()
    judge = _ours if case == "ours" else _stock
    judge(r"\boxed{\sqrt{8}}", r"2\sqrt{2}")
    ready = time.perf_counter()
    accepted = sum(judge(*pair) for pair in pairs)
    return time.perf_counter() - began, time.perf_counter() - ready, accepted


def _ours(response: str, gold: str) -> bool:
    from tandem_rlvr.tasks.math.grading.grader import grade

    return grade(response, gold).correct


def _stock(response: str, gold: str) -> bool:
    from math_verify import parse, verify

    return verify(parse(f"${gold}$"), parse(response))
