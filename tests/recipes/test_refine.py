"""Chains on a scripted model, their figures, and GPQA."""

import asyncio
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tandem_rlvr import TandemError, read_result
from tandem_rlvr.cli.evaluate import parser_of_eval
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.registry import registered
from tandem_rlvr.core.writing.generation import Completion, Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.data.sets import benchmarks, layouts
from tandem_rlvr.evaluation.all_phases import PhaseChoice
from tandem_rlvr.evaluation.regrade import regrade
from tandem_rlvr.recipes.refining import figures
from tandem_rlvr.recipes.refining.chains import graded, run_chain
from tandem_rlvr.recipes.refining.evaluation import PROTOCOLS
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels, Seeds
from tandem_rlvr.sampling.loading import find_recipe
from tests.support.episodes import PROBLEM, Letters
from tests.support.results import attempt, make_refinement
from tests.support.scripted import FAIL, PASS, Scripted, box

NO, YES = "VERDICT: INCORRECT\nFEEDBACK: step 2", "VERDICT: CORRECT\nFEEDBACK: None"


def saying(texts):
    model = Scripted([])
    model.texts = dict.fromkeys(model.texts, texts)
    return model


def cast_of(context=9999, **writers):
    members = {role: Member(Letters(), each, context_tokens=context) for role, each in writers.items() if each}
    return Cast(RunningModels(members, Reward()), PROBLEM, Seeds.of_one_sample(0), Sampling(1, max_tokens=9))


def chain(protocol, generator, verifier, rounds=None, context=9999, **baseline):
    usual = registered(PROTOCOLS[protocol])
    chosen = replace(usual, rounds=rounds or usual.rounds, **baseline)
    sampled = asyncio.run(run_chain(cast_of(context, generator=generator, verifier=verifier), chosen, bool(verifier)))
    return asyncio.run(graded(sampled, PROBLEM, Reward()))


@pytest.mark.parametrize(
    ("verification", "expected"),
    [
        (PASS, [(False, True, True)]),
        (FAIL, [(False, False, False), (True, None, None)]),
        ("A mistake", [(False, None, False), (True, None, None)]),
    ],
)
def test_coverrl_verifies_once_and_revises_on_any_rejection(verification, expected):
    model = Scripted([2], [verification], [1])
    assert [(each["correct"], each["verdict"], each["accepted"]) for each in chain("coverrl", model, model)] == expected


def test_stv_verifies_every_round_and_keeps_only_the_latest_attempt():
    generator, verifier = saying([box(7), box("7.0"), box(8)]), saying([NO])
    rounds = chain("stv", generator, verifier, rounds=3)
    assert [(each["feedback"], each["repeats"]) for each in rounds] == [("step 2", n == 1) for n in range(3)]
    last = generator.prompts["solve"][-1]
    assert box("7.0") in last and box(7) not in last and "step 2" in last and "VERDICT" not in last
    assert len(chain("stv", saying([box(7)]), saying([NO, "No idea"]))) == 2


def test_without_a_verifier_every_attempt_is_revised_on_a_bare_notice():
    rounds = chain("stv", generator := saying([box(1)]), None, rounds=3)
    assert [each["verification"] for each in rounds] == [None] * 3
    assert ["final answer is wrong" in prompt for prompt in generator.prompts["solve"]] == [False, True, True]


def test_best_of_n_sees_no_feedback_and_a_budget_ends_a_chain():
    rounds = chain("stv", generator := saying([box(7)]), saying([NO]), rounds=9, best_of_n=True)
    assert len(rounds) == 9 == len({each["seed"] for each in rounds}) and len(set(generator.prompts["solve"])) == 1
    each = len(rounds[0]["token_ids"]) + rounds[0]["verifier_tokens"]
    assert len(chain("stv", saying([box(7)]), saying([NO]), rounds=9, token_budget=2 * each + 1)) == 3


def test_the_leak_rate_is_over_the_feedback_on_wrong_attempts():
    rounds = chain("stv", saying([box(7), box(7), box(1)]), saying([f"{NO} gives 1", NO, f"{NO} gives 1"]), rounds=3)
    tally = figures.counts_of({"chains": [rounds], "benchmark": "b", "messages": PROBLEM.messages}, 3)
    assert tally.sums(figures.RATIOS["leak_rate"]) == (1, 2)


def test_a_chat_that_outgrows_the_context_ends_the_chain_and_says_so():
    (only,) = chain("stv", saying([box(1)]), saying([YES]), context=200)
    assert (only["out_of_room"], only["accepted"], only["correct"]) == (True, None, True)


def test_a_later_turn_goes_to_the_engine_that_holds_its_chat():
    class Engine:
        cache_tokens, requests = 1000, 0

        async def generate(self, request):
            self.requests += 1
            await asyncio.sleep(0)
            return Completion([97], [0.0], "stop")

    async def talk(cast):
        firsts = await cast.write("policy", n=2)
        await cast.write("policy", n=4, parent=firsts[1])

    engines = [Engine(), Engine()]
    asyncio.run(talk(cast_of(policy=Alone(Replicas(engines)))))
    assert [engine.requests for engine in engines] == [1, 5]


def test_figures_follow_their_definitions(tmp_path):
    mended, spoilt = [attempt(0, False), attempt(1, True)], [attempt(1, False), attempt(0, False), attempt(0, False)]
    spoilt[2]["repeats"] = True
    problems = {
        "a": [[mended, spoilt, [attempt(1, True)], [attempt(0, True)]]] * 8,
        "b": [[[attempt(1, True)]] * 4] * 8,
    }
    result = read_json(make_refinement(tmp_path / "x/refine.json", problems, rounds=3))
    own = result["metrics"]["by_benchmark"]["a"]
    assert own["by_round"] == [
        {"pass@1": 0.5, "accepted": 0.5, "precision": 0.5, "tokens": 5},
        *({"pass@1": 0.5, "accepted": 0.75, "precision": 2 / 3, "tokens": spent} for spent in (7.5, 8.75)),
    ]
    assert set(own["confusion"].values()) == {8} and (own["rounds"], own["repeated"]) == (7 / 4, 1 / 2)
    assert own["transitions"] == {"wrong_to_right": 8, "wrong_to_wrong": 8, "right_to_right": 0, "right_to_wrong": 8}
    assert (own["verifier_accuracy"], own["last_verdict_accuracy"], own["final_pass@n"]) == (0.5, 0.75, 1)
    assert own["last_verdict_correlation"] == pytest.approx(np.corrcoef([1, 0, 1, 0], [1, 0, 1, 1])[0, 1])
    assert (result["metrics"]["first_accuracy"], result["intervals"]["first_accuracy"]) == (0.75, [0.75, 0.75])
    assert result["metrics"]["verifier_recall_on_wrong"] is None  # b has no wrong answer
    assert len(read_result(tmp_path / "x/refine.json")) == 8 * 7 + 8 * 4


def test_chains_are_regraded_from_their_texts(tmp_path):
    path = make_refinement(tmp_path / "x/refine.json", {"a": [[[attempt(0, True) | {"text": box("1.0")}]]] * 8})
    regrade(path, path)
    assert read_json(path)["metrics"]["final_accuracy"] == read_json(path)["gens"][0]["chains"][0][0]["correct"] == 1


@pytest.mark.parametrize(
    ("recipe", "training", "flags", "expected"),
    [
        ("tandem_grpo", [], "", "solo handoff legibility takeover"),
        ("tandem_grpo", [], "--verifier x", "solo handoff legibility takeover refine"),
        ("coverrl", [], "", "solo refine"),
        ("coverrl", [], "--junior x", "solo refine handoff legibility takeover"),
        ("ttrl", ["tandem.team.junior=x"], "", "solo handoff legibility takeover refine"),
        ("stv", [], "", "refine"),
        ("tango", [], "--verifier x", "solo verify"),
        ("tango", [], "--labelled-steps x --rounds 2", "solo verify first_error refine"),
        ("tango", ["recipe.ablation=no_verifier"], "", "solo"),
        ("tango", ["recipe.ablation=no_verifier"], "--verifier x", "solo verify"),
        ("tango", [], "--phases first_error,solo", "solo first_error"),
    ],
)
def test_the_phases_suit_the_recipe_and_the_flags(resolved, recipe, training, flags, expected):
    arguments = parser_of_eval().parse_args(["all", *flags.split()])
    choice = PhaseChoice.of((find_recipe(recipe), resolved(recipe, *training)), arguments)
    assert [phase.name for phase in choice.chosen(arguments)] == expected.split()
    with pytest.raises(TandemError, match="must name some of"):
        choice.named("refin")


def test_gpqas_options_are_shuffled_alike_every_time_and_its_gold_is_the_right_ones_letter(tmp_path):
    rows = [dict(zip(layouts.GPQA_COLUMNS, [f"Why {n}?", "right\n", "a", "b", "c"], strict=True)) for n in range(40)]
    pd.DataFrame(rows).to_csv(tmp_path / "gpqa_diamond.csv")
    built = [benchmarks.build("gpqa", tmp_path / name, benchmarks.local_sources(tmp_path)) for name in "xy"]
    problems, again = (read_problems(str(path)) for path in built)
    assert all(f"({each.answer}) right\n" in each.question for each in problems) and problems == again
    assert {each.answer for each in problems} == set("ABCD")


def test_a_closed_gate_says_how_to_open_it(tmp_path, monkeypatch):
    import datasets

    def refuse(name):
        raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{name}' is a gated dataset on the Hub.")

    monkeypatch.setattr(datasets, "load_dataset", lambda name, config: refuse(name))
    with pytest.raises(TandemError, match=r"Idavidrein/gpqa .*gated: accept its terms.*HF_TOKEN.*--source gpqa=FILE"):
        benchmarks.build("gpqa", tmp_path, {})
