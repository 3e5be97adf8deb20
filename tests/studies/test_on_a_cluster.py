"""Planning, fetching and submitting a study from a login node. sbatch is a stand-in, and so is the Hub."""

import json
import os
import re
import shutil
import subprocess

import datasets
import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.cli.evaluate import parser_of_eval
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading import hub as data_sets
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.models.model import PAPER_MODEL, PINNED_REVISIONS
from tandem_rlvr.studies import fetching, slurm
from tandem_rlvr.studies.forecast import ArmForecast
from tandem_rlvr.studies.runner import Study
from tests.support.commands import BIN, run, succeed, write_lines
from tests.support.published import published_model

SUMS = [{"problem": f"{n} + 1?", "answer": str(n + 1)} for n in range(60)]
NO_HUB = {"HF_HUB_OFFLINE": 1, "TANDEM_DEVICE": ""}


def stand_in(folder, monkeypatch, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.fixture
def sbatch_calls(tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, "sbatch", f'printf "%s\\n" "$*" >>{tmp_path}/calls; echo "41;cluster"')
    return tmp_path / "calls"


def study_file(folder, model, **train):
    arms = {"tandem": {"recipe": "tandem_grpo"}}
    study = {"seeds": [1, 2], "train": {"BASE_MODEL": model.name} | train, "arms": arms}
    study["evaluate"] = {"JUNIOR": model.name} | ({"BENCHMARKS": "sums.jsonl"} if train else {})
    write_lines(folder / "sums.jsonl", SUMS)
    (folder / "study.yaml").write_text(json.dumps(study))
    return folder / "study.yaml"


def test_nothing_is_submitted_whose_data_the_gpu_nodes_would_lack(tiny, tmp_path, sbatch_calls):
    """This node has no GPU, and its own default data would need no download."""
    ended = run(BIN / "tandem", "study", study_file(tmp_path, tiny[0]), "--slurm", CKPT_ROOT=tmp_path, **NO_HUB)
    assert ended.returncode and "Could not get agentica-org/DeepScaleR" in ended.stderr and not sbatch_calls.exists()


def test_a_dry_run_adds_up_the_hours_and_the_disk_of_all_seeds_and_writes_nothing(tiny, tmp_path):
    file = study_file(tmp_path, tiny[0], TRAIN_FILES="sums.jsonl", TOTAL_STEPS=20_000)
    printed = succeed(BIN / "tandem", "study", file, "--dry-run", "--gpu-memory", 40, CKPT_ROOT=tmp_path, **NO_HUB)
    disk, training, evaluation = map(float, re.search(r"tandem +2 +2 +\d+ +(\d+) +(\S+) +(\S+)", printed).groups())
    assert float(re.search(r"In all: (\d+) GPU-hours \(", printed)[1]) == pytest.approx(
        2 * (training + evaluation), abs=1
    )
    assert float(re.search(r"up to (\d+) GiB of disk", printed)[1]) == pytest.approx(2 * disk, abs=1)
    assert min(training, disk) > 10 and not (tmp_path / "study").exists()


@pytest.fixture
def submit(tmp_path, monkeypatch, sbatch_calls):
    """Submit a study of two arms and two seeds, whose check finds that one arm needs 4 GPUs and 470 GiB."""
    (tmp_path / "study.yaml").write_text("seeds: [1, 2]\narms: {small: {recipe: vanilla_grpo}, large: {recipe: tango}}")

    def needs(gpus, memory):
        sizes = {"gpus_per_node": gpus, "job_memory_gib": memory + 50, "needs_gib": {"host memory": memory, "disk": 1}}
        rest = {"gpu_hours": 1, "remarks": [], "gpu_shortfalls": ["GPU, update: too large."] * (gpus > 2)}
        return sizes | rest | {"settings": {"tandem": {"check_fit": True}}}

    found = [ArmForecast("small", 2, needs(2, 90), 1), ArmForecast("large", 2, needs(4, 470), 1)]
    monkeypatch.setattr(Study, "check", lambda study, gpus, fetches: fetches and found)
    monkeypatch.delenv("TANDEM_DEVICE", raising=False)
    stand_in(tmp_path, monkeypatch, "python", 'printf "%s\\n" "$LOADED" "$@"')
    monkeypatch.setattr("sys.executable", str(tmp_path / "python"))
    out = tmp_path / "it's $(out)"
    return lambda *flags: main(["study", str(tmp_path / "study.yaml"), "--out", str(out), *flags]) or out


def test_each_task_runs_one_cell_with_the_room_that_it_needs_and_the_report_waits(submit, sbatch_calls, monkeypatch):
    monkeypatch.setenv("JOB_SETUP", "export LOADED='gcc 12'")
    out = submit("--slurm=--account=lab --time=9:00:00")
    array, report = sbatch_calls.read_text().splitlines()
    assert "--array=0-3 --account=lab --time=9:00:00" in array
    assert "afterok:41 " in report and "--account=lab" in report and "--time=9" not in report
    assert "#SBATCH --gpus-per-node=4\n#SBATCH --mem=520G" in (out / "slurm/array.sbatch").read_text()
    monkeypatch.delenv("JOB_SETUP")
    job = os.environ | {"SLURM_ARRAY_TASK_ID": "1", "SLURM_JOB_END_TIME": "1"}
    for script, last in (("array", ["--cell", "large_seed_1"]), ("report", ["--report"])):
        words = subprocess.check_output(["bash", out / f"slurm/{script}.sbatch"], env=job, text=True).splitlines()
        assert words[0] == "gcc 12" and words[-2 - len(last) :] == ["--out", str(out), *last]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--slurm=--gres=gpu:a100:2"], "large needs 4 GPU"),
        (["--slurm=--mem=200G"], "large needs --mem=520G"),
        (["--slurm", "--gpu-memory=40"], "large does not fit these GPUs"),
    ],
)
def test_a_task_that_is_too_small_is_refused(submit, sbatch_calls, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        submit(*flags)
    assert not sbatch_calls.exists()


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        (["--time=1:00:00"], (None, None)),
        (["--gpus-per-node=a100:4", "--mem=1T"], (4, 1024)),
        (["--gres=tmp:10G,gpu", "--mem", "2048"], (1, 2)),
        (["--gpus=0", "--mem=0"], (0, float("inf"))),
    ],
)
def test_sbatchs_ways_to_ask_for_gpus_and_memory_are_read(options, asked):
    assert slurm._resources_in(options) == asked


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Every data set has the same sums, after its name and commit. Returns the names that were asked for."""
    asked = []

    def load(name, config, revision):
        asked.append(name)
        rows = [row | {"problem": f"{name}@{revision}: {row['problem']}"} for row in SUMS]
        return datasets.DatasetDict(dict.fromkeys(("train", "test"), datasets.Dataset.from_list(rows)))

    monkeypatch.setattr(datasets, "get_dataset_config_names", lambda name, revision: ["main"])
    monkeypatch.setattr(data_sets, "_commit_of", lambda name: "abc")
    monkeypatch.setattr(data_sets, "_commits_read", {})
    monkeypatch.setattr(data_sets, "is_reachable", lambda: True)
    monkeypatch.setattr(datasets, "load_dataset", load)
    monkeypatch.setenv("DATA_ROOT", str(tmp_path))
    monkeypatch.delenv("TANDEM_DEVICE", raising=False)
    return asked


def test_after_a_fetch_for_gpus_the_data_and_the_benchmarks_are_read_without_the_hub(hub, tiny, monkeypatch):
    monkeypatch.setenv("BASE_MODEL", tiny[0].name)
    monkeypatch.setenv("TRAIN_FILES", "lab/sums")
    main(["fetch", "tandem_grpo", "--gpu-memory", "40"])
    assert hub[0] == "lab/sums" and "math-ai/minervamath" in hub
    hub.clear()
    data_sets._commits_read.clear()
    assert len(read_problems("lab/sums")) == len(SUMS) and benchmarks.load(benchmarks.DEFAULT) and not hub
    assert {"lab/sums": "abc", "math-ai/minervamath": "abc"}.items() <= data_sets.commits_read().items()


def test_a_fetch_follows_evaluations_variables_and_fails_for_a_model_that_it_cannot_get(hub, tiny, monkeypatch):
    for name, value in {"MODEL": tiny[0].name, "JUNIOR": tiny[1].name, "BENCHMARKS": "lab/own:test,math500"}.items():
        monkeypatch.setenv(name, value)
    fetching.fetch_evaluation(parser_of_eval().parse_args(["all"]))
    assert hub == ["lab/own", "HuggingFaceH4/MATH-500"]
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("JUNIOR", "lab/absent")
    with pytest.raises(TandemError, match=r"lab/absent .* cannot be reached, and the model is not cached"):
        fetching.fetch_evaluation(parser_of_eval().parse_args(["all"]))


@pytest.mark.full
@pytest.mark.parametrize(("name", "arms"), [("released", 2), ("paper", 6)])
def test_the_studies_of_the_paper_pass_a_dry_run_on_stand_ins_for_the_hubs_files(tmp_path, name, arms):
    layout = published_model(tmp_path, "Qwen/Qwen3-4B")
    for model in (PAPER_MODEL, "difanjiao/TT-Word-Qwen3-4B-Instruct-2507-DeepScaleR"):
        cached, commit = tmp_path / f"hf/hub/models--{model.replace('/', '--')}", PINNED_REVISIONS.get(model, "1" * 40)
        shutil.copytree(layout.folder, cached / "snapshots" / commit)
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(commit)
    for benchmark in benchmarks.PAPER_ROWS:
        rows = [{"problem": f"{benchmark} {n}?", "answer": n} for n in range(4)]
        benchmarks.build(benchmark, tmp_path / "data/eval", {benchmark: str(write_lines(tmp_path / "a.jsonl", rows))})
    command = BIN / "tandem", "study", f"studies/{name}.yaml", "--dry-run", "--gpu-memory=80", "--gpu-count=2"
    places = {"HF_HOME": tmp_path / "hf", "DATA_ROOT": tmp_path / "data", "CKPT_ROOT": tmp_path / "runs"}
    printed = succeed(*command, **NO_HUB | places)
    assert printed.count("Checking ") == arms and "GPU-hours" in printed
