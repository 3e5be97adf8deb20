"""Training and evaluating on code and instructions."""

import sys

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import read_json
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.stack.environment import NO_TELEMETRY
from tandem_rlvr.tasks.code.sandbox import pool, probe
from tandem_rlvr.tasks.text import ASK_TO_THINK
from tests.support.commands import BIN, read_lines, succeed, write_lines
from tests.support.training import tiny_settings, train
from tests.training.test_cluster import two_nodes

TASKS = ("math", "code", "constraints")


def mixed(folder):
    def rows(n):
        yield {"problem": f"{n} + 1?", "answer": n + 1}
        yield {"problem": f"Add {n}.", "test_list": [f"assert f(1) == {n + 1}", f"assert f(2) == {n + 2}"]}
        yield {"problem": f"Say {n}.", "instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}

    files = {"TRAIN_FILES": range(4), "VAL_FILES": range(4, 6), "TEST_FILES": range(6, 8)}
    return {
        name: write_lines(folder / f"{name[:-6].lower()}_mix.jsonl", [row for n in numbers for row in rows(n)])
        for name, numbers in files.items()
    } | {"REWARD": "composite", "MAX_PROMPT": 300}


@pytest.mark.stack
def test_a_launch_records_its_verifiers_and_asks_for_thinking_in_training_alone(start, tmp_path):
    run, _ = start(**mixed(tmp_path), REWARD_WEIGHTS="think=0.1")
    description = run.description()
    assert description["settings"]["tandem"]["reward_weights"] == "think=0.1,schema=0.2,leak=-0.5,constraints=0.2"
    assert "seccomp" in description["sandbox"] and description["grader"]["code"]["cpu_seconds"] == 6
    for name, is_asked in (("train", True), ("validation", False)):
        problems = read_problems(str(run.problems_file(name)))
        assert {(p.task, p.messages[-1]["content"].endswith(ASK_TO_THINK)) for p in problems} == {
            (t, is_asked) for t in TASKS
        }
        assert [problem.question for problem in problems if problem.task == "math"][-1] in ("3 + 1?", "5 + 1?")


@pytest.mark.stack
def test_a_launch_on_a_node_that_fails_the_probe_stops_before_it_writes(start, tmp_path, monkeypatch):
    monkeypatch.setattr(probe, "breaches", lambda worker: ["read a file outside"])
    monkeypatch.setattr(pool, "_pool", pool._pool.__wrapped__)
    with pytest.raises(TandemError, match="no code is run"):
        start(**mixed(tmp_path))
    assert not (tmp_path / "run").exists()


@pytest.mark.full
def test_a_mixed_file_trains_and_each_task_gets_its_own_figures(tiny, tmp_path):
    run, _ = train(tiny_settings(tmp_path, tiny, **mixed(tmp_path), TOTAL_STEPS=2, TRAIN_BATCH=6, SCHEDULE="word"))
    last = run.metrics()[-1]
    assert {f"val-core/val_mix_{task}/acc/pass@1" for task in TASKS} <= last.keys()
    assert {f"reward_parts/{part}" for part in ("correct", "think", "constraints", "held_out")} <= last.keys()
    assert last["tandem/programs/no_code_frac"] == 1 and max(row["actor/grad_norm"] for row in run.metrics()) > 0
    assert {1.2, 0} == {record["reward"] for step in (1, 2) for record in read_lines(run.rollouts_file(step))}
    succeed("bash", "eval/run_all.sh", MODEL=run.path, N=2, RESULTS_ROOT=tmp_path / "results", TAG="arm")
    solo = read_json(file := tmp_path / "results/arm/solo.json")
    assert solo["programs"] == {"test_code": {"verdicts": {"no_code": 4}, "held_out_pass_rate": 0}}
    assert "0 verdict(s) changed" in succeed(BIN / "tandem", "eval", "regrade", file, "--out", tmp_path / "again.json")
    succeed(BIN / "tandem", "report", tmp_path / "results", "--out", tmp_path / "page.html")
    assert "2 test(s), 1 held out" in (tmp_path / "page.html").read_text()


SPREAD = """
import asyncio, os, ray
from tandem_rlvr.training.backend.judges import ClusterJudges
from tests.support.programs import fenced, prints, problem_with

ray.init(os.environ["RAY_ADDRESS"])
judges, problem = ClusterJudges(), problem_with({"tests": prints("7")})
victim = ray.get(judges.nodes[1].actor.__ray_call__.remote(lambda judge: os.getpid()))

async def main():
    texts = [fenced(f"import time; time.sleep(1); print({7 + n % 2})") for n in range(12)]
    verdicts = asyncio.gather(*(judges.verify(problem, text) for text in texts))
    await asyncio.sleep(0.5)
    print("busy", [node.busy == node.cores for node in judges.nodes])
    os.kill(victim, 9)
    print("verdicts", "".join(str(int(each.correct)) for each in await verdicts))

asyncio.run(main())
"""


@pytest.mark.full
def test_judging_spreads_over_the_nodes_and_survives_a_killed_judge():
    with two_nodes() as (client, _):
        printed = succeed(sys.executable, "-c", SPREAD, **client, **NO_TELEMETRY)
    assert "busy [True, True]" in printed and "verdicts 101010101010" in printed
