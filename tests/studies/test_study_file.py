"""Reading a study's file."""

import psutil
import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.cli.study import open_study
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.studies.study_file import cells_of, read_study

STUDY = """\
seeds: [1, 2]
sweep: {LR: [1e-6, 3e-6]}
train:
  TOTAL_STEPS: 010
arms:
  base: {model: org/base}
  grpo: {recipe: vanilla_grpo, label: caf\u00e9, train: {LR: 1e-5}}
  tandem: {recipe: tandem_grpo}
"""


def cells(tmp_path, text, encoding="utf-8"):
    (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
    return cells_of(read_study(tmp_path / "study.yaml"))


def test_it_is_arms_by_seeds_by_swept_values_each_with_a_folder(tmp_path):
    found = cells(tmp_path, STUDY)
    arms = ["grpo", "tandem_LR-1e-6", "tandem_LR-3e-6"]
    assert [cell.name for cell in found] == ["base", *(f"{arm}_seed_{seed}" for seed in (1, 2) for arm in arms)]
    assert (found[3].label, found[3].train) == ("tandem, LR=3e-6", {"TOTAL_STEPS": "010", "LR": "3e-6"})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    assert cells(tmp_path, STUDY.replace("\n", "\r\n"), encoding) == cells(tmp_path, STUDY)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds:", "seed:", "seed is no key"),
        ("[1, 2]", "[1, 1]", "a seed twice"),
        ("  tandem:", "  grpo:", "grpo is given twice"),
        ("  tandem:", "  ../up:", "names folders"),
        ("  tandem:", "\ttandem:", "not valid YAML"),
        ("TOTAL_STEPS", "TOTAL_STEP", "Did you mean TOTAL_STEPS"),
        ("TOTAL_STEPS", "SEED", "sets SEED itself"),
        ("010", "many", "whole number"),
        ("010", "", "train.TOTAL_STEPS is wrong"),
        ("3e-6]", "1e-6]", "would have the folder"),
        ("LR: 1e-5", "JUNIOR_MODEL: other", "must set evaluate.JUNIOR"),
        ("LR: 1e-5", "TRAIN_FILES: own.csv", "must set evaluate.BENCHMARKS"),
        ("{model: org/base}", "{label: base}", "either a recipe"),
        ("seeds: [1, 2]", "baseline: gpro", "none of: base, grpo, tandem"),
        ("seeds: [1, 2]", "evaluate: {JUNIOR_API_KEY: sk}", "does not belong"),
        ("seeds: [1, 2]", "environment: {JUNIOR_API_KEY: sk}", "does not belong"),
        ("seeds: [1, 2]", "environment: {LR: 1}", "under train or evaluate"),
        (STUDY, "", "top level"),
    ],
)
def test_a_slip_is_named(tmp_path, old, new, cause):
    with pytest.raises(TandemError, match=cause):
        cells(tmp_path, STUDY.replace(old, new))


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("studies/*.yaml")), ids=lambda path: path.stem)
def test_our_own_studies_can_be_listed(file, capsys):
    main(["study", str(file), "--list"])
    name, arm = list(read_study(file).arms.items())[-1]
    assert name + ("_seed_" if arm.recipe else " ") in capsys.readouterr().out


def test_a_fault_in_the_last_arm_shows_before_the_first_trains(tmp_path, capfd):
    cells(tmp_path, "arms: {good: {recipe: vanilla_grpo}, bad: {recipe: tandem_grpo, train: {SCHEDULE: wrod}}}")
    with pytest.raises(SystemExit, match="failed for bad_seed_0"):
        main(["study", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "out")])
    assert "Unknown schedule 'wrod'" in capfd.readouterr().err and not (tmp_path / "out/runs").exists()


def test_a_relative_path_under_environment_starts_from_the_files_folder(tmp_path, capfd):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helpers.py").write_text("raise ValueError('found beside the study')")
    (tmp_path / "own.py").write_text("import helpers")
    cells(tmp_path, "environment: {PYTHONPATH: lib}\narms: {own: {recipe: own.py}}")
    with pytest.raises(SystemExit, match="failed for own_seed_0"):
        main(["study", str(tmp_path / "study.yaml"), "--out", str(tmp_path / "out"), "--dry-run"])
    assert "found beside the study" in capfd.readouterr().err


def prepared_by(tmp_path, body):
    (tmp_path / "made.py").write_text(f"import os, pathlib, signal\ndef make(folder):\n    {body}\n")
    cells(tmp_path, "prepare: made.py:make\narms: {base: {model: org/base}}")
    return open_study(tmp_path / "study.yaml", tmp_path / "out")


def test_prepare_runs_beside_the_file_in_a_process_that_then_ends(tmp_path):
    study = prepared_by(tmp_path, "(folder / 'seen').write_text(f'{os.getpid()} {pathlib.Path.cwd()}')")
    study.prepare()
    process, home = (study.folder / "seen").read_text().split(" ", 1)
    assert study.is_prepared and home == str(tmp_path)
    assert not psutil.pid_exists(int(process))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero (made.py, line 3)"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "was ended by SIGKILL"),
    ],
)
def test_a_prepare_that_fails_is_named_and_leaves_the_study_unprepared(tmp_path, capfd, body, cause):
    study = prepared_by(tmp_path, body)
    with pytest.raises(TandemError, match="has not begun") as raised:
        study.prepare()
    assert cause in capfd.readouterr().err + str(raised.value)
    assert not study.is_prepared
