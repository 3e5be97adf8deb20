"""The verdict on a program: by its output, by what a function of it returns, or by asserts."""

import json
import signal
from dataclasses import asdict, dataclass, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.tasks.code.compare import VALUES, same_output, same_value
from tandem_rlvr.tasks.code.sandbox.limits import LIMITS
from tandem_rlvr.tasks.code.sandbox.pool import Pool
from tandem_rlvr.tasks.code.sandbox.worker import Outcome, Trial
from tandem_rlvr.tasks.code.suite_source import lines_before_asserts, shared_setup
from tandem_rlvr.tasks.code.tests import Tests
from tandem_rlvr.tasks.verdict import Verdict

RULE_VERSION = 2  # raise it with any change that can alter a verdict
REFERENCE_SECONDS = 30
SHOWN_CHARACTERS = 160
FAILURES = ("no_code", "wrong_answer", "time_limit", "memory_limit", "output_limit", "crash")
EXCEEDED = {
    "time": ("time_limit", "out of CPU time"),
    "clock": ("time_limit", "it waited and did not end"),
    "threads": ("memory_limit", f"over {LIMITS.threads} threads"),
    "output": ("output_limit", "it wrote too much"),
}
_reference_seconds: dict[int, float] = {}  # by the hash of its trial, whose input may be large


class BrokenTests(TandemError):
    """A problem's tests fail before the program has any part in them."""


@dataclass(frozen=True)
class Failure:
    status: str
    cause: str
    test: int
    held_out_pass: bool = False


def identity() -> dict[str, Any]:
    return {"rule": RULE_VERSION, **asdict(LIMITS)}


def judge(code: str, tests: Tests, pool: Pool) -> Verdict:
    failure = _by_asserts(code, tests, pool) if tests.asserts else _by_cases(code, tests, pool)
    parts = {"held_out": float(not failure or failure.held_out_pass)} if tests.held_out else {}
    if not failure:
        return Verdict(True, "passed", parts=parts)
    place = f"test {failure.test + 1} of {len(tests)}{' (visible)' * (failure.test in tests.visible)}"
    return Verdict(False, failure.status, f"{place}: {failure.cause}".encode(errors="replace").decode(), parts)


def _trial(code: str, tests: Tests, number: int) -> Trial:
    program: dict[str, Any] = {"prelude": tests.prelude, "code": code}
    if tests.asserts:
        suite = {name: getattr(tests, name) for name in ("setup", "asserts", "entry_points", "visible")}
        shared, suite["shared_classes"] = shared_setup(
            tests.setup, tuple(tests.asserts), tuple(tests.entry_points), tests.reference
        )
        suite["lines_before_asserts"] = [lines_before_asserts(source) for source in (tests.setup, *tests.asserts)]
        program |= {"kind": "functions", "shared_setup": shared, "entry_points": tests.entry_points}
        return Trial(program, suite=suite | {"kind": "suite"})
    if tests.fn_name:
        arguments = ",".join(filter(str.strip, tests.inputs[number].split("\n")))
        return Trial(program | {"kind": "call", "function": tests.fn_name, "arguments": f"[{arguments}]"})
    return Trial(program | {"kind": "script"}, tests.inputs[number].encode())


def _run(code: str, tests: Tests, number: int, pool: Pool) -> Outcome:
    """Run one test. If the program runs out of time, the reference solution is timed, and a slow one earns it more."""
    outcome = pool.run(trial := _trial(code, tests, number))
    if outcome.exceeded != "time" or not tests.reference:
        return outcome
    reference = replace(_trial(tests.reference, tests, number), cpu_seconds=REFERENCE_SECONDS)
    if (key := hash(repr(reference))) not in _reference_seconds:
        timed = pool.run(reference)
        _reference_seconds[key] = 0 if timed.exceeded or timed.status else timed.cpu_seconds
    allowed = LIMITS.times_the_reference * _reference_seconds[key]
    return pool.run(replace(trial, cpu_seconds=allowed)) if allowed > trial.cpu_seconds else outcome


def _by_cases(code: str, tests: Tests, pool: Pool) -> Failure | None:
    """Run the program on each input, and return its first failure.

    Held-out tests go first, so that their verdict is known.
    """
    for number in (*tests.held_out, *tests.visible):
        outcome, expected = _run(code, tests, number, pool), tests.outputs[number]
        if not (fault := fault_of(outcome)):
            fault = (
                _wrong_result(outcome, expected, tests) if tests.fn_name else _wrong_output(outcome, expected, tests)
            )
        if fault:
            return Failure(
                fault[0], f"on {_short(tests.inputs[number])!r}, {fault[1]}", number, number in tests.visible
            )
    return None


def _wrong_output(outcome: Outcome, expected: str, tests: Tests) -> tuple[str, str] | None:
    if same_output(outcome.stdout, expected.encode(), tests.tolerance):
        return None
    printed = outcome.stdout[: 8 * SHOWN_CHARACTERS].decode(errors="replace")
    return "wrong_answer", f"printed {_short(printed)!r}, expected {_short(expected)!r}"


def _wrong_result(outcome: Outcome, expected: str, tests: Tests) -> tuple[str, str] | None:
    report, wanted = _report(outcome), VALUES.decode(expected)
    if "opaque" in report:
        return "wrong_answer", f"returned a {_short(report['opaque'])} that is no plain data"
    if "result" not in report:
        return "crash", "it ended without a result"
    options = [wanted, wanted[0]] if tests.may_be_wrapped else [wanted]
    if any(same_value(report["result"], option, tests.tolerance) for option in options):
        return None
    returned = outcome.report[: 8 * SHOWN_CHARACTERS].decode(errors="replace").removeprefix('{"result":')[:-1]
    return "wrong_answer", f"returned {_short(returned)}, expected {_short(expected)}"


def _by_asserts(code: str, tests: Tests, pool: Pool) -> Failure | None:
    outcome, number = _run(code, tests, 0, pool), None
    first: Failure | None = None
    for event in map(json.loads, outcome.suite_report.splitlines()):
        number = event.get("began", number)
        if "broken" in event:
            raise BrokenTests(f"the tests fail by themselves: {event['broken']}")
        if "finished" in event and not outcome.exceeded:
            return first and replace(first, held_out_pass=True)
        if "failed" in event and not first:
            lines = (tests.setup if number is None else tests.asserts[number]).split("\n")
            line = _short(lines[min(event["line"], len(lines)) - 1])
            cause = line if event["failed"] == "AssertionError" else f"{line} raised {event['failed']}"
            first = Failure("crash" if event["by_program"] else "wrong_answer", cause, number or 0)
    return first or Failure(*fault_of(outcome) or ("crash", "it ended, or sent no readable reply"), number or 0)


def fault_of(outcome: Outcome) -> tuple[str, str] | None:
    """Return the verdict and its cause if the program crashed or passed a limit, and None if it ended well."""
    if outcome.exceeded:
        return EXCEEDED[outcome.exceeded]
    if outcome.status < 0:
        return "crash", signal.strsignal(-outcome.status) or f"signal {-outcome.status}"
    if not outcome.status:
        return None
    report = _report(outcome)
    return "memory_limit" if report.get("memory") else "crash", _short(report.get("error", f"status {outcome.status}"))


def _report(outcome: Outcome) -> dict[str, Any]:
    """Return what the program's process reported. A garbled report is the program's doing, and counts as empty."""
    try:
        report = VALUES.decode(outcome.report.decode())
    except (ValueError, RecursionError):
        return {}
    return report if isinstance(report, dict) else {}


def _short(text: object) -> str:
    if not isinstance(text, str):
        return "?"
    return text.strip() if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS].strip()}..."
