"""Public reference solutions, and published verdicts on model-written programs and responses."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import tandem_rlvr as tr
from tandem_rlvr.data.sets import audit
from tandem_rlvr.tasks.code import task as code
from tandem_rlvr.tasks.constraints import task as constraints
from tests.support.commands import BIN, CASES, read_lines, succeed, write_lines
from tests.support.programs import fenced, problem_with
from tests.tasks.code.test_sandbox import busy_cores


@pytest.fixture
def data(real_data):
    return real_data / "code"


def disagreements(cases):
    """Of (name, row, program, label), the names."""
    with ThreadPoolExecutor(2) as threads:
        verdicts = list(threads.map(lambda case: code.verify(problem_with(case[1]), fenced(case[2])), cases))
    return {case[0]: verdict for case, verdict in zip(cases, verdicts, strict=True) if verdict.correct != case[3]}


def test_the_cases_through_the_command(tmp_path):
    """The command hands on the keys that it is given, so it must not be given the labels."""
    cases = read_lines(CASES / "code_cases.jsonl")
    labels = [case.pop("correct") for case in cases]
    printed = succeed(BIN / "tandem", "grade", write_lines(tmp_path / "cases.jsonl", cases))
    assert [json.loads(line)["correct"] for line in printed.splitlines()] == labels


@pytest.mark.full
def test_the_cases_with_busy_cores():
    idle = succeed(BIN / "tandem", "grade", CASES / "code_cases.jsonl")
    with busy_cores():
        assert succeed(BIN / "tandem", "grade", CASES / "code_cases.jsonl") == idle


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("humaneval", 164),
        ("mbpp_sanitized_train", 120),
        *(
            pytest.param(f"mbpp_sanitized_{name}", n, marks=pytest.mark.full)
            for name, n in (("test", 257), ("validation", 43), ("prompt", 7))
        ),
    ],
)
def test_references_pass(data, name, count):
    problems = tr.read_problems(data / f"{name}.jsonl")
    assert (len(problems), audit.failing_references(problems)) == (count, [])
    assert all(problem.reference for problem in problems)


@pytest.mark.full
@pytest.mark.parametrize("model", ["gpt35", "gpt4"])
def test_humaneval_labels(data, model):
    """The labellers' tests lacked the prompt's encode_ function in two."""
    rows = read_lines(data / f"model_humaneval_{model}.jsonl")
    found = disagreements([(row["task_id"], row, row["source_codes"][0], row["is_solved"]) for row in rows])
    assert found.keys() == {"HumanEval/38", "HumanEval/50"}, found


@pytest.mark.full
def test_apps_labels(data):
    rows = [row for row in read_lines(data / "model_apps_gpt4.jsonl") if not row["starter_code"]]
    cases = [(row["id"], row, row["source_codes"][0], row["is_solved"]) for row in rows]
    sample = read_lines(data / "apps_sample.jsonl")
    cases += [
        ((r["problem_id"], n), r, s["code"], s["result"] is True)
        for r in sample
        for n, s in enumerate(r["gen_solutions"])
    ]
    assert len(cases) == 52 + 83
    assert disagreements(cases).keys() <= {
        2183
    }  # right, and labelled wrong; it takes 4 s or more, so the processor decides
    solutions = [((r["problem_id"], n), r, s, True) for r in sample for n, s in enumerate(json.loads(r["solutions"]))]
    failures = disagreements(solutions)
    assert len(solutions) == 101 and ["'return' outside" in each.detail for each in failures.values()] == [True] * 3, (
        failures
    )


@pytest.mark.full
def test_olympiad_verdicts(data):
    cases = []
    for row in read_lines(data / "olympiad_stdin.jsonl"):
        tests = {"inputs": [each["in"] for each in row["data"]], "outputs": [each["ans"] for each in row["data"]]}
        tests |= {"tolerance": 5e-4} if "5e-4" in row["problem.yaml"] else {}
        judged = (each for each in row["submissions"] if each["verdict"] != "partially_accepted")
        cases += [((row["path"], s["name"]), {"tests": tests}, s["code"], s["verdict"] == "accepted") for s in judged]
    assert (len(cases), disagreements(cases)) == (24, {})


def test_ifeval_labels(data):
    """docs/TASKS.md explains each."""
    found = set()
    labelled = read_lines(data / "ifeval_gpt4o_strict.jsonl")
    for problem, row in zip(tr.read_problems(data / "ifeval_input_data.jsonl"), labelled, strict=True):
        listed = json.loads(problem.answer)
        verdicts = zip(
            listed, constraints.followed(listed, row["response"]), row["follow_instruction_list"], strict=True
        )
        found |= {
            (problem.columns["key"], name.split(":")[1], ours) for (name, _), ours, theirs in verdicts if ours != theirs
        }
    assert found == {(1122, "letter_frequency", True), (1813, "english_capital", True), (3456, "english_capital", True)}
