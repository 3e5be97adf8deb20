"""Nothing of the user's is lost in a run folder, and damage to one is named."""

import json
import shutil

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_json
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.tiny import tiny_model
from tandem_rlvr.runs.folder import SCORE_PREFIX
from tandem_rlvr.training.progress import console
from tests.support.commands import write_lines
from tests.support.results import make_result


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def finished(start, tiny):
    """A run folder as three steps leave it, with saves at the last two."""

    def finished(scores=(0.1, 0.5, 0.3), seconds=1.0):
        run, _ = start()
        for step, score in enumerate(scores, 1):
            row = {"step": step, "timing_s/step": seconds} | {f"{SCORE_PREFIX}{k}": score for k in (1, 4)}
            run.append_metrics(row | ({"timing_s/save_checkpoint": 1} if step > 1 else {}))
            if step > 1:
                shutil.copytree(tiny[0].folder, run.unfinished_weights(step))
                (run.resume_state(step) / "data.pt").touch()
                run.commit_save(step, keep=1)
        return run

    return finished


def test_a_folder_of_the_users_is_left_alone(start, tmp_path):
    rows = write_lines(tmp_path / "rows.jsonl", [{"problem": f"{n}?", "answer": n} for n in range(9)])
    write_parquet(tmp_path / "proj/data/train.parquet", read_problems(str(rows)))
    before = contents(tmp_path / "proj")
    with pytest.raises(TandemError, match="files that are not ours"):
        start(CKPT_DIR=tmp_path / "proj", TRAIN_FILES=tmp_path / "proj/data/train.parquet")
    assert contents(tmp_path / "proj") == before


def test_a_conversion_is_not_written_over_its_input_by_any_name(tmp_path):
    rows = write_lines(tmp_path / "rows.jsonl", [{"problem": "a", "answer": 1}])
    write_parquet(tmp_path / "a.parquet", read_problems(str(rows)))
    (tmp_path / "link.parquet").symlink_to("a.parquet")
    with pytest.raises(SystemExit, match="is an input"):
        main(["data", "convert", str(tmp_path / "link.parquet"), "--out", str(tmp_path / "a.parquet")])


def test_freeing_the_resume_state_never_costs_weights_or_metrics(finished, start, capsys):
    run = finished()
    shutil.rmtree(run.resume_state(3))
    run.resume_state(3).mkdir()
    before = contents(run.path)
    start()
    assert "already has 3 steps" in capsys.readouterr().out
    with pytest.raises(TandemError, match="weights of step 3 but no state to resume them from"):
        start(TOTAL_STEPS=5)
    assert contents(run.path) == before


def test_the_weights_of_a_step_that_is_done_again_are_set_aside(finished, start, tiny):
    run = finished()
    shutil.copytree(tiny[1].folder, run.weights(4))
    (run.resume_state(4) / "actor").mkdir(parents=True)
    start(TOTAL_STEPS=5)
    (aside,) = run.path.glob("hf/rewound_step_4_*")
    assert list(contents(aside).values()) and not run.weights(4).exists()


def test_a_save_that_lacks_a_file_is_not_resumed(finished, start):
    (finished().resume_state(3) / "data.pt").unlink()
    with pytest.raises(TandemError, match=r"data\.pt is gone"):
        start(TOTAL_STEPS=5)


def test_an_archive_beside_the_weights_is_no_step(finished, start):
    run = finished()
    (run.path / "hf/global_step_3.tar.gz").touch()
    start(TOTAL_STEPS=5)
    assert (run.path / "hf/global_step_3.tar.gz").exists() and run.best_step() == 2


def test_a_cut_last_line_of_the_metrics_is_named(finished, start, capsys):
    run = finished(scores=(0.1, 0.3, 0.5))
    run.metrics_file.write_text(run.metrics_file.read_text()[:-20])
    assert "metrics.jsonl is cut short" in console.results(run)
    start(TOTAL_STEPS=5)
    assert "metrics.jsonl is cut short" in capsys.readouterr().err and run.best_step() == 3


def test_a_description_without_settings_is_named(finished, start):
    run = finished()
    write_json(run.description_file, {key: value for key, value in run.description().items() if key != "settings"})
    for use in (start, lambda: Target.find(str(run.path)).origin()):
        with pytest.raises(TandemError, match=r"run\.json is damaged: it has no 'settings'"):
            use()


@pytest.mark.parametrize(
    ("scores", "doubt"), [((0, 0, 0), "means nothing"), ((0.5, 0.5, 0.5), "merely the first"), ((0.1, 0.5, 0.3), None)]
)
def test_a_best_step_that_means_nothing_is_called_so(finished, capsys, scores, doubt):
    run = finished(scores)
    capsys.readouterr()
    Target.find(str(run.path))
    for said in (console.results(run), capsys.readouterr().err):
        assert doubt in said if doubt else "warning:" not in said and "note:" not in said


def test_a_best_step_whose_weights_are_gone_is_not_offered(finished):
    run = finished()
    shutil.rmtree(run.weights(2))
    assert "Best checkpoint" not in console.results(run)
    with pytest.raises(TandemError, match=r"best step are gone.*global_step_3"):
        Target.find(str(run.path))


@pytest.mark.parametrize("release", ["this", "earlier"])
def test_a_result_takes_no_curves_from_another_run_at_its_path(finished, tiny, tmp_path, capsys, release):
    run = finished()
    target = Target.find(str(run.path))
    path = make_result(tmp_path / "results/solo.json", "solo", {"a": [[True]]}, model=target.model.revision)
    origin = {key: value for key, value in target.origin().items() if release == "this" or "sha256" not in key}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"provenance": origin}))

    def has_curves():
        main(["report", str(path.parent), "--out", str(tmp_path / "report.html")])
        return 'id="training"' in (tmp_path / "report.html").read_text()

    assert has_curves()
    shutil.rmtree(run.path)
    shutil.copytree(tiny[1].folder, finished(seconds=2.0).weights(2), dirs_exist_ok=True)
    assert not has_curves() and "training curves are left out" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="junior is unknown"):
        main(["eval", "legibility", "--solo", str(path), "--out", str(tmp_path / "legibility.json")])


def test_a_file_of_one_problem_gets_a_hint(start, tmp_path):
    with pytest.raises(TandemError, match="only one problem, so none can be held out"):
        start(TRAIN_FILES=write_lines(tmp_path / "one.jsonl", [{"problem": "a", "answer": 1}]), VAL_FILES="")


def test_a_template_that_forbids_a_system_message_is_named(start, tmp_path):
    model = tiny_model(tmp_path / "strict", seed=0)
    template = model.folder / "chat_template.jinja"
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
    template.write_text(refusal + template.read_text())
    chat = [{"role": "system", "content": "boxed"}]
    rows = [{"prompt": [*chat, {"role": "user", "content": f"{n}?"}], "answer": n} for n in range(9)]
    with pytest.raises(TandemError, match=r"chat template of .* roles system, user: System role not supported"):
        start(POLICY_MODEL=model.name, TRAIN_FILES=write_lines(tmp_path / "chats.jsonl", rows))


def test_a_junior_that_ends_texts_on_other_tokens_is_refused(start, tiny, tmp_path):
    junior = shutil.copytree(tiny[1].folder, tmp_path / "junior")
    write_json(junior / "generation_config.json", {"eos_token_id": [tiny[1].tokenizer.eos_token_id, 3]})
    with pytest.raises(TandemError, match="end-of-text"):
        start(JUNIOR_MODEL=junior)
    with pytest.raises(SystemExit, match="end-of-text"):
        main(["eval", "all", "--model", tiny[0].name, "--junior", str(junior), "--allow-vocab-mismatch"])


def test_thoughts_that_the_template_opens_must_be_closed_too(tmp_path):
    model = tiny_model(tmp_path / "thinker", seed=0)
    model.tokenizer.add_tokens(["<think>"])
    model.tokenizer.chat_template += "<think>"
    assert model.text([0, 1]) == "".join(model.pieces([0, 1])) == "<think>ab"
