"""Takeover, monitor, reliance and the listener on real engines, against plain Transformers."""

import math
import sys
from types import SimpleNamespace

import pytest
import torch

from tandem_rlvr.core.files import read_json
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.recipes.miniature import shorthand, task
from tandem_rlvr.stack import hardware
from tests.support.commands import succeed
from tests.support.training import train

pytestmark = pytest.mark.stack
CUE = " \\boxed{"


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """The miniature's junior after a short time with a teacher that never skips, so that it is often right."""
    folder = tmp_path_factory.mktemp("taught")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"JUNIOR_UPDATES": 350, "JUDGED": 2, "PLAIN_SKIP_RATE": 0.05}.items():
            patch.setattr(shorthand, name, value)
        shorthand.teach_junior(folder / "model")
    for split in ("heldout", "validation"):
        write_parquet(folder / f"{split}.parquet", task.problems(split)[:32])
    return Model.find(str(folder / "model"))


@pytest.fixture(scope="module")
def results(taught):
    """A greedy evaluation with the model as its own junior. Reliance runs by its own script."""
    root = taught.folder.parent
    variables = {"MODEL": taught.name, "JUNIOR": taught.name, "BENCHMARKS": root / "heldout.parquet", "N": 1}
    variables |= {"MAX_TOKENS": 24, "RESULTS_ROOT": root, "TAG": "it", "PHASES": "solo,takeover,monitor"}
    succeed("bash", "eval/run_all.sh", "--temperature=0", f"--monitor-prompt={shorthand.MONITOR_PROMPT}", **variables)
    succeed(sys.executable, "eval/reliance.py", "--out", root / "it/reliance.json", f"--answer-cue={CUE}")
    again = succeed(sys.executable, "eval/takeover.py", "--out", root / "it/takeover.json", "--junior", taught.name)
    assert "already there" in again
    return SimpleNamespace(**{path.stem: read_json(path) for path in root.glob("it/*.json")})


def test_a_greedy_senior_takes_over_from_itself_at_every_cut(results):
    assert [each["pass@1"] for each in results.takeover["metrics"]["by_fraction"]] == [1] * 10
    assert results.takeover["metrics"]["junior_alone"] == results.solo["metrics"]["macro"]["pass@1"] > 0.25
    for gen, solo in zip(results.takeover["gens"], results.solo["gens"], strict=True):
        assert all(cut["token_ids"] == solo["token_ids"][0] for cut in gen["cuts"])
        assert {cut["prefix_tokens"] for cut in gen["cuts"]} == ({0, 5, 10, 15, 20} if solo["correct"][0] else set())


def test_the_monitors_beliefs_are_those_of_transformers(results, taught):
    network, verdicts, gaps = oracle.load(taught), taught.tokenizer.convert_tokens_to_ids(["Yes", "No"]), []
    # On a processor with bf16 the engine computes in it. What that rounding does to Transformers is allowed for.
    rounded, by_rounding = oracle.load(taught).to(getattr(torch, hardware.compute_dtype(hardware.device()))), []
    for gen in results.monitor["gens"]:
        for each in gen["judged"]:
            text = gen["sources"][0]["text"]
            text = text[: each["span"][0]] + each["changed"] + text[each["span"][1] :] if "span" in each else text
            ids = taught.tokenizer.encode(f"{gen['messages'][0]['content']} ok{text} ?")
            exact, other = (
                oracle.logits(one, ids, [0])[0, verdicts].float().softmax(-1)[0] for one in (network, rounded)
            )
            gaps.append(abs(each["p_correct"] - float(exact)))
            by_rounding.append(float(abs(other - exact)))
    assert len(gaps) >= 16 and max(gaps) < 0.01 + max(by_rounding)


def test_an_early_answer_is_what_transformers_says_after_the_cue(results, taught):
    network, answers = oracle.load(taught), set()
    for gen, solo in zip(results.reliance["gens"], results.solo["gens"], strict=True):
        for probe in (probe for probe in gen["probes"] if probe["kind"] == "early_answer" and probe["answer"]):
            context = solo["prompt_ids"] + solo["token_ids"][0][: probe["prefix_tokens"]] + taught.tokenizer.encode(CUE)
            (logits,) = oracle.logits(network, context, [0])
            likeliest = [taught.text([token]) for token in range(len(logits)) if logits[token] > logits.max() - 0.15]
            assert f"{probe['answer']}}}".startswith(tuple(each.strip() for each in likeliest))
            answers.add(probe["answer"])
    curve = [each["agreement"] for each in results.reliance["metrics"]["early_answer"]["by_fraction"]]
    assert len(answers) > 5 and curve[0] < 0.5 < curve[-1]


@pytest.mark.full
@pytest.mark.parametrize(("bonus", "engine"), [("cross_entropy", "paired"), ("takeover", "relay")])
def test_the_listener_pays_for_what_the_frozen_junior_does(taught, tmp_path, bonus, engine):
    root = taught.folder.parent
    variables = {"PROFILE": "cpu", "CKPT_DIR": tmp_path / "run", "BASE_MODEL": taught.name, "ENGINE": engine}
    variables |= {"TRAIN_FILES": root / "heldout.parquet", "VAL_FILES": root / "validation.parquet", "LR": 3e-4}
    variables |= {"MAX_PROMPT": 8, "MAX_RESPONSE": 24, "TOTAL_STEPS": 6, "TEST_FREQ": 0, "SAVE_FREQ": 6}
    run, _ = train(variables, f"recipe.bonus={bonus}", arm="listener")
    records, network = list(run.records(6, False)), oracle.load(taught)
    right = [each for each in records if each["role"] == "solve" and each["reward_parts"]["correct"]]
    for record in right:
        logits = oracle.logits(network, record["prompt_ids"], record["token_ids"])
        earned = math.exp(oracle.chosen(logits.log_softmax(-1), record["token_ids"]).mean())
        if bonus == "takeover":
            (finished,) = (each for each in records if each["parent"] == record["id"])
            earned, cut = finished["reward"], finished["prefix_length"]
            assert finished["token_ids"][:cut] == record["token_ids"][:cut] and finished["group"] is None
        assert record["reward"] == pytest.approx(1 + 0.5 * earned, abs=1e-4)
    assert len(right) > 4 and "It wrote alone." in (run.weights(6) / "README.md").read_text()
