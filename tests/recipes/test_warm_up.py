"""`tandem warm-up`."""

import argparse
import math
import subprocess
import time

import pandas as pd
import pytest
import torch
from torch.utils.data import DistributedSampler

from tandem_rlvr import TandemError
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes import tango_warm_up
from tandem_rlvr.recipes.miniature import task
from tandem_rlvr.recipes.tango import steps
from tandem_rlvr.stack import hardware
from tandem_rlvr.training.launch import supervisor
from tests.support import reference
from tests.support.commands import BIN, environment, read_lines, succeed, write_lines

TAGGED = steps.solution_of(["One.", "Two.", "Three."], "3")


@pytest.fixture
def prepare(tiny, tmp_path, monkeypatch):
    """The launcher, up to where it would start the trainer. Returns the demonstrations."""
    monkeypatch.setattr(supervisor, "run_driver", lambda *arguments: None)
    monkeypatch.setattr(supervisor, "stop_on_signals", lambda: None)
    parser = argparse.ArgumentParser()
    tango_warm_up.add_to(parser.add_subparsers())

    def prepare(rows, **settings):
        file = write_lines(tmp_path / "own.jsonl", rows)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        arguments = parser.parse_args(
            ["warm-up", str(file), f"--model={tiny[0].folder}", f"--out={tmp_path}/out", *flags]
        )
        arguments.run(arguments)
        return pd.read_parquet(tmp_path / "out/demonstrations.parquet")

    return prepare


def test_solutions_are_put_in_tags_and_what_is_left_out_is_named(prepare, tiny, capsys):
    found = prepare(
        [
            {"problem": "a?", "answer": "3 and 4 make <<3+4=7>>7.\nTwice that is 14.\n#### 14"},
            {"problem": "b?", "solution": f"{TAGGED}\n\nProblem: and on"},
            {"problem": "c?", "answer": "1"},
            {"problem": "d?", "answer": "1", "solution": "<step>Never closed \\boxed{1}"},
            {"problem": "e?", "answer": "1", "solution": "First.\nSo \\boxed{2}"},
            {"problem": "f?", "answer": "1", "solution": "Long.\n" * 500},
        ],
        max_length=900,
    )
    assert list(found["solution"]) == [steps.solution_of(["3 and 4 make 7.", "Twice that is 14."], "14"), TAGGED]
    words, (tokens, prompt) = tiny[0].tokenizer, found.loc[1, ["tokens", "prompt"]]
    assert list(tokens[:prompt]) == words.encode(steps.to_solve("b?")[0]["content"])
    assert list(tokens[prompt:]) == words.encode(TAGGED + words.eos_token)
    said = capsys.readouterr().err
    for reason in ("no solution: line 3", "boxed answer: line 4", "the answer: line 5", "the prompt: line 6"):
        assert reason in said


def test_a_file_without_solutions_says_where_they_go(prepare):
    with pytest.raises(TandemError, match=r"No demonstration is left.*`solution` column.*--teacher"):
        prepare([{"problem": "a?", "answer": "1"}])


def test_a_folder_is_not_taken_over(prepare, tmp_path):
    rows = [{"problem": "b?", "solution": TAGGED}]
    (tmp_path / "out").mkdir()
    (own := tmp_path / "out/demonstrations.parquet").touch()
    with pytest.raises(TandemError, match="not ours"):
        prepare(rows)
    own.unlink()
    prepare(rows)
    with pytest.raises(TandemError, match="other lr, solutions"):
        prepare([{"problem": "b?", "solution": TAGGED.replace("One", "First")}], lr=1e-3)


def test_a_model_that_cannot_fit_is_refused(prepare, monkeypatch):
    monkeypatch.setattr("tandem_rlvr.stack.machine.free_memory", lambda: 1000)
    with pytest.raises(TandemError, match="does not fit"):
        prepare([{"problem": "b?", "solution": TAGGED}])


def plain_fine_tuning(start, out, count, batch, lr):
    from tandem_rlvr.training.backend.sft import Demonstrations

    data, model = Demonstrations(out / "demonstrations.parquet", count * batch, 0), oracle.load(start)
    order = list(DistributedSampler(data, 1, 0))
    optimizer, rising = torch.optim.AdamW(model.parameters(), weight_decay=0.01), count // 10
    for step in range(count):
        share = step / rising if step < rising else (1 + math.cos(math.pi * (step - rising) / (count - rising))) / 2
        optimizer.param_groups[0]["lr"] = lr * share
        rows = [data[place] for place in order[step * batch : (step + 1) * batch]]
        parts = [[row["input_ids"][row["loss_mask"] == side].tolist() for side in (0, 1)] for row in rows]
        records = [{"prompt_ids": prompt, "token_ids": written} for prompt, written in parts]
        optimizer.zero_grad()
        (-torch.cat([reference.logprobs(model, record, 1) for record in records]).mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return model


@pytest.mark.full
def test_a_teachers_samples_train_as_plain_fine_tuning_does_on_two_ranks_and_through_a_kill(pair, tmp_path):
    file = write_lines(tmp_path / "own.jsonl", [{"problem": each.question} for each in task.problems("train")[:24]])
    out, student = tmp_path / "out", Model.find(str(pair[1]))
    command = [BIN / "tandem", "warm-up", file, "--model", pair[1], "--teacher", pair[0], "--out", out]
    command += ["--steps", 30, "--batch", 4, "--lr", 1e-3, "--max-length", 128, "--save-every", 6]
    with subprocess.Popen(list(map(str, command)), env=environment(TRAIN_GPUS=2)) as first:
        while first.poll() is None and not (out / "state/global_step_12").exists():
            time.sleep(0.01)
        assert first.poll() is None
        first.terminate()
    printed = succeed(*command, TRAIN_GPUS=2)
    assert "Resuming after step" in printed and f"POLICY_MODEL={out}/hf" in printed
    losses = {row["step"]: row["loss"] for row in read_lines(out / "metrics.jsonl")}
    assert list(losses) == list(range(1, 31)) and losses[30] < losses[1] / 2 and not (out / "state").exists()
    taught = Model.find(str(out / "hf"))
    assert taught.tokenizer.chat_template == steps.GENERATOR_TEMPLATE
    if hardware.compute_dtype("cpu") != "float32":
        pytest.skip("all but the last check passed; it compares weights in float32, and this CPU trains in bfloat16")
    trio = oracle.load(taught), plain_fine_tuning(student, out, 30, 4, 1e-3), oracle.load(student)
    saved, expected, start = (torch.nn.utils.parameters_to_vector(each.parameters()).detach() for each in trio)
    print(error := (saved - expected).norm() / (expected - start).norm())
    assert error < 0.01


def test_a_copy_of_a_benchmark_problem_is_not_taught(prepare, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_ROOT", str(tmp_path / "data"))
    exam = write_lines(tmp_path / "exam.jsonl", [{"problem": "a?", "answer": "3"}])
    benchmarks.build("aime24", benchmarks.default_folder(), {"aime24": str(exam)})
    assert len(prepare([{"problem": problem, "solution": TAGGED} for problem in ("a?", "b?")])) == 1
