"""What `tandem_rlvr.__all__` promises, and the examples of docs/PYTHON.md."""

import ast
import dataclasses
import inspect
import re
import shutil
import sys
from operator import attrgetter

import pytest

import tandem_rlvr as tr
from tandem_rlvr.core.locations import CHECKOUT
from tests.support.commands import succeed, write_lines
from tests.support.episodes import examples_in

# A parameter may be added, with a default. Nothing here may change or go.
SIGNATURES = {
    "grade": "(response, against, *, task=None)",
    "read_problems": "(source, *, drop_odd_rows=False, task=None)",
    "read_metrics": "(run)",
    "read_rollouts": "(run, step, *, validation=False)",
    "read_result": "(file)",
    "sample": "(problems, senior, junior, *, schedule=None, n=1, temperature=0.6, max_tokens=3000, seed=0, "
    "log='engines.log', thinking=None)",
    "Row": "(response, reward, group='solve', weights=None, notes=<factory>, parts=<factory>, advantage=None, "
    "teacher=None)",
    "Schedule": "(name='paragraph', senior_probability=0.5, max_gap_tokens=32, chunk_size=1, first_writer=None, "
    "sha256=None)",
    "Trained": "()",
    "Frozen": "(optional=False, takes_turns=True)",
    "Cast.write": "(self, *by, messages=None, n=None, max_tokens=None, role='solve', parent=None, prefix=(), "
    "temperature=None, seed=None)",
    "Cast.score": "(self, role, responses)",
    "Helper": "(optional=False)",
    "Evaluation": "(name, episode=None, samples=None, sampling=None, benchmarks=None, score=None, by_default=True)",
    "Sampling": "(temperature, top_p=1.0, top_k=-1, max_tokens=3000)",
    "StepSummary": "(numbers, shown=<factory>, warning=None, fault=None)",
    "BuiltOnDemand": "(path, build, stand_in=None, fetch=None)",
    "Team": "(senior, junior=None, *, schedule=None, engine='auto', context_tokens=4096, thinking=None, "
    "environment=None, log='engines.log')",
    "Team.sample": "(self, problems, *, by=None, n=1, temperature=0.6, max_tokens=3000, prefix=(), seed=0)",
    "Team.score": "(self, responses, *, by=None)",
    "Team.evaluate": "(self, benchmarks, out, *, n=8, max_tokens=None, limit=0, task=None)",
    "derive_seed": "(*parts)",
    "near_duplicates": "(problems, others)",
    "gives_away": "(text, answer)",
    "step_ends": "(response)",
    "without_thoughts": "(text)",
    "Cast.ask": "(self, helper, messages, temperature, max_tokens, role, parent)",
    "DataSampler.sample": "(self, stage, by, problems, n, temperature, max_tokens)",
    "DataSampler.report": "(self, what, count)",
    "Vote.of_texts": "(texts)",
    "Cast.grade": "(self, responses)",
    "Vote.among": "(responses)",
    "Vote.count": "(self, response)",
    "Vote.agreements": "(self, responses)",
}
READ_ONLY = ("Grade", "Problem", "Response", "Settings", "Sample", "TandemError", "Turn")
VALUES_AND_TYPES = ("BENCHMARK_COLUMN", "MATH_INSTRUCTION", "Built", "MalformedCall", "Messages", "OpenEnv")


def test_names_and_signatures_are_pinned_and_documented():
    assert set(tr.__all__) == {name.split(".")[0] for name in (*SIGNATURES, *READ_ONLY, *VALUES_AND_TYPES)}
    # A dataclass makes up a __doc__ of its own, so the docstring is looked for in the source.
    sources = {name: inspect.getsource(getattr(tr, name)) for name in tr.__all__ if name not in VALUES_AND_TYPES}
    assert [name for name, source in sources.items() if not ast.get_docstring(ast.parse(source).body[0])] == []
    docs = "".join((CHECKOUT / "docs" / page).read_text() for page in ("PYTHON.md", "EXTENDING.md", "ENVIRONMENTS.md"))
    assert [name for name in tr.__all__ if not re.search(rf"`(tr\.|tandem_rlvr\.)?{name}\b", docs)] == []
    for name, pinned in SIGNATURES.items():
        found = inspect.signature(attrgetter(name)(tr))
        bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
        assert str(inspect.Signature(bare)) == pinned


@pytest.mark.parametrize("name", ["Problem", "Response", "Grade"])
def test_the_members_that_the_docs_name_exist(name):
    (row,) = re.findall(rf"^\| `{name}` \|(.*)", (CHECKOUT / "docs/PYTHON.md").read_text(), re.M)
    kind, named = getattr(tr, name), set(re.findall(r"`(\w+)(?:\(\))?`", row))
    assert len(named) >= 4
    assert named <= {*dir(kind), *(field.name for field in dataclasses.fields(kind))}


def test_importing_it_all_loads_neither_torch_nor_vllm():
    program = "import sys; from tandem_rlvr import *; print(sorted({'torch', 'vllm', 'verl'} & set(sys.modules)))"
    assert succeed(sys.executable, "-c", program) == "[]\n"


@pytest.mark.parametrize("blocks", [2, pytest.param(3, marks=pytest.mark.stack)])
def test_the_examples_run(first_release, tmp_path, blocks):
    places = {"run": "checkpoints/tandem_grpo", "results/run_step_2": "results/tandem", "junior": "models/junior"}
    for source, place in places.items():
        shutil.copytree(first_release / source, tmp_path / "study" / place)
    shutil.copy(first_release / "val.jsonl", tmp_path / "study/problems.jsonl")
    write_lines(tmp_path / "study/test.jsonl", [{"problem": "Which number follows nine?", "answer": 10}])
    (tmp_path / "study/examples.py").write_text("\n".join(examples_in("PYTHON.md")[:blocks]))
    printed = succeed(sys.executable, "examples.py", cwd=tmp_path / "study")
    assert "930 + 30? 960 {}\nno_answer" in printed and "train/" in printed and "pass@2" in printed
    assert printed.count("False [{'author': ") == 4 * (blocks == 3)


def test_frames_have_a_row_for_each_step_or_sample(first_release):
    assert list(tr.read_metrics(first_release / "run").index) == [1, 2]
    assert len(tr.read_rollouts(first_release / "run", 2)) == 16
    for phase in ("solo", "handoff", "legibility"):
        frame = tr.read_result(first_release / f"results/run_step_2/{phase}.json")
        assert (len(frame.groupby(["idx", "sample_idx"])), frame.attrs["phase"]) == (12, phase)
    with pytest.raises(tr.TandemError, match="no rollouts for step 3"):
        tr.read_rollouts(first_release / "run", 3)
