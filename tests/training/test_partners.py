"""Pools, refreshed juniors, first writers and thinking, in training."""

from types import SimpleNamespace

import pytest
from huggingface_hub import ModelCard

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.writing.schedules import Baton, Schedule
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.evaluation.targets import Target, juniors_of
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.models.tiny import PADDING_IDS, tiny_model
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.backend.frozen_engines import frozen_options
from tandem_rlvr.training.progress.recorder import Recorder
from tests.support.commands import read_lines
from tests.support.models import thinker
from tests.support.training import tiny_settings, train

GREEDY = "actor_rollout_ref.rollout.top_k=1"  # so that a token shows which weights wrote it; the turns still vary
OWN_SCHEDULE = "def coin(turn):\n    return len(turn.token_ids) >= 2 and turn.draw < 0.4\n"


def share_written_by(model, records):
    """Of the junior's tokens, those that are this model's likeliest."""
    network, agree = oracle.load(model), []
    for record in records:
        likeliest = oracle.logits(network, record["prompt_ids"], record["token_ids"])[:, :-PADDING_IDS].argmax(-1)
        tokens = zip(likeliest.tolist(), record["token_ids"], record["senior_mask"], strict=True)
        agree += [best == token for best, token, by_senior in tokens if not by_senior]
    return sum(agree) / len(agree)


@pytest.fixture(scope="module", params=["relay", pytest.param("paired", marks=pytest.mark.full)])
def refreshed(request, tiny, tmp_path_factory):
    """Refreshed after steps 2 and 4, and resumed between them."""
    folder = tmp_path_factory.mktemp("refreshed")
    (folder / "turns.py").write_text(OWN_SCHEDULE)
    senior = thinker(tiny[0], folder / "thinker")
    options = {"JUNIOR_REFRESH": 2, "FIRST_WRITER": "random", "THINKING": 1, "ENGINE": request.param, "LR": 3e-4}
    settings = tiny_settings(folder, (senior, tiny[1]), SCHEDULE=f"{folder}/turns.py:coin", **options)
    train(settings, GREEDY)
    (folder / "turns.py").rename(folder / "moved.py")
    run, printed = train(settings | {"TOTAL_STEPS": 5, "SCHEDULE": f"{folder}/moved.py:coin"}, GREEDY)
    assert "Resuming after step 3" in printed
    schedule = Schedule(f"{folder}/moved.py:coin", first_writer="random")
    return SimpleNamespace(run=run, senior=senior, schedule=schedule, settings=settings)


@pytest.mark.stack
def test_the_junior_is_the_senior_of_its_last_refresh_after_a_resume_too(refreshed, tiny):
    run = refreshed.run
    models = {0: tiny[1]} | {step: Model.find(str(run.weights(step))) for step in (2, 3, 4)}
    assert [row["tandem/junior_step"] for row in run.metrics()] == [0, 0, 2, 2, 4]
    for row in run.metrics():
        records = read_lines(run.rollouts_file(row["step"]))
        shares = {step: share_written_by(model, records) for step, model in models.items()}
        assert [step for step in shares if shares[step] > 0.995] == [row["tandem/junior_step"]], shares


@pytest.mark.stack
def test_an_own_schedule_and_a_random_first_writer_are_followed(refreshed):
    records, vocabulary = read_lines(refreshed.run.rollouts_file(4)), Vocabulary(refreshed.senior.tokenizer)
    assert {record["senior_mask"][0] for record in records} == {0, 1}
    for record in records:
        assert record["senior_mask"] == Baton(refreshed.schedule, vocabulary, record["seed"]).follow(
            record["token_ids"]
        )


@pytest.mark.stack
def test_thinking_reaches_training_validation_and_by_default_evaluation(refreshed):
    for file in (refreshed.run.rollouts_file(5), refreshed.run.validation_file(5)):
        assert refreshed.senior.tokenizer.decode(read_lines(file)[0]["prompt_ids"]).endswith(":hm")
    target = Target.find(str(refreshed.run.path))
    assert target.with_thinking(None).model.thinking and not target.with_thinking(False).model.thinking


@pytest.mark.stack
@pytest.mark.full
def test_each_rollout_draws_its_junior_from_the_pool_after_a_resume_too(tiny, tmp_path):
    pool = [tiny[1], tiny_model(tmp_path / "narrow", seed=3, intermediate_size=128)]
    settings = tiny_settings(
        tmp_path, tiny, SCHEDULE="word", JUNIOR_MODEL="", JUNIOR_POOL=f"{pool[0].name},{pool[1].name}"
    )
    train(settings | {"TOTAL_STEPS": 1}, GREEDY)
    run, _ = train(settings | {"TOTAL_STEPS": 2, "SHARE_GPUS": 1}, GREEDY)
    for step, row in enumerate(run.metrics(), 1):
        for number, junior in enumerate(pool, 1):
            own = [record for record in read_lines(run.rollouts_file(step)) if record["junior"] == number]
            assert share_written_by(junior, own) > 0.995 > share_written_by(pool[2 - number], own)
            assert row[f"tandem/junior_{number}/rollout_frac"] == len(own) / 24
    assert [junior.name for junior in juniors_of(run)] == [junior.name for junior in pool]


def test_a_pool_shares_the_juniors_gpu(resolved, tiny):
    settings = resolved(PROFILE="two-gpu", JUNIOR_POOL=f"{tiny[0].name}, {tiny[1].name}")
    folders = {"senior": tiny[0].name} | settings.team.juniors
    options = frozen_options(settings, folders, "junior_2")
    assert (options.model, options.gpu_memory_share) == (tiny[1].name, 0.85 / 2)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"JUNIOR_POOL": "{0},{1}"}, "takes the place of JUNIOR_MODEL"),
        ({"JUNIOR_MODEL": "", "JUNIOR_POOL": "{0}"}, "two models or more"),
        ({"JUNIOR_MODEL": "", "JUNIOR_POOL": "{0},{1}", "ENGINE": "paired"}, "not a pool"),
        ({"JUNIOR_MODEL": "", "JUNIOR_POOL": "{0},{1}", "JUNIOR_REFRESH": "2"}, "for one junior"),
        ({"JUNIOR_REFRESH": "3"}, "multiple of SAVE_FREQ=2"),
        ({"JUNIOR_REFRESH": "2", "JUNIOR_MODEL": "{2}"}, "differ in rms_norm_eps"),
        ({"THINKING": "1"}, "has no thinking mode"),
        ({"FIRST_WRITER": "both"}, "Unknown first writer"),
        ({"SCHEDULE": "gone.py:turns"}, "gone.py was not found"),
    ],
)
def test_what_cannot_be_done_is_refused_before_it_starts(start, tiny, tmp_path, changes, cause):
    names = [*(model.name for model in tiny), tiny_model(tmp_path / "other", seed=3, rms_norm_eps=0.1).name]
    with pytest.raises(TandemError, match=cause):
        start(**{name: value.format(*names) for name, value in changes.items()})


def test_a_senior_that_never_writes_stops_the_run(resolved):
    recorder = Recorder(None, resolved(FIRST_WRITER="junior"), find_recipe("tandem_grpo"), print)
    recorder.require_junior_takes_part([{"actor/tandem_senior_token_frac": share} for share in (0.1, 0, 0, 0, 0)])
    with pytest.raises(TandemError, match="senior has written nothing for 5 steps"):
        recorder.require_junior_takes_part([{"actor/tandem_senior_token_frac": 0}] * 5)


@pytest.mark.stack
def test_a_save_has_a_card_with_its_provenance_and_no_local_path(trained, tiny):
    card = ModelCard.load(trained.run.weights(2) / "README.md")
    assert (card.data.library_name, card.data.base_model) == ("transformers", None)
    description = trained.run.description()
    for fact in (tiny[0].revision, tiny[1].revision, description["data"]["train"]["sha256"], "paragraph", "pass@4"):
        assert fact in card.text
    assert " /" not in card.text


@pytest.mark.stack
def test_a_runs_validation_can_be_read(trained, capsys):
    main(["show", str(trained.run.path), "--validation", "--step", "2", "--problem", "1", "--limit", "0"])
    printed = capsys.readouterr().out
    assert "961 + 31?" in printed and "gold: 992" in printed and "Showed 4 of 4" in printed
