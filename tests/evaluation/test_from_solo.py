"""Takeover, monitor and reliance on scripted models, whose true figures are known."""

import asyncio
import re

import pytest

from tandem_rlvr import Grade, TandemError, read_result
from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.seeds import uniform
from tandem_rlvr.evaluation.from_solo.takeover import SAMPLES_PER_TEXT, cuts_of
from tandem_rlvr.evaluation.from_solo.texts import SoloTexts
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.printing import print_result
from tests.support.endpoint import mock_endpoint
from tests.support.from_solo import RIGHT, WRONG, Arm, byte_model, needs_the_ten, reads_closely, written

NO_STEPS, NO_NUMBERS, NO_ANSWER = "It is \\boxed{7}", "Think.\nThink more.\nSo \\boxed{7}", "I give up."


@pytest.fixture
def arm(tmp_path, bytewise):
    return lambda texts, **more: Arm(tmp_path / "arm", bytewise, texts, **more)


def printed(capsys, file):
    capsys.readouterr()
    print_result(file)
    return capsys.readouterr().out


def test_takeover_rises_where_the_junior_has_been_told_enough(arm):
    result = (made := arm([[WRONG, RIGHT]] * 8)).takeover(needs_the_ten)
    cuts = result["gens"][0]["cuts"]  # The steps end after 14, 27, 45 and 58 tokens, and 68 come before the answer.
    assert [cut["prefix_tokens"] for cut in cuts] == [0, 0, 14, 14, 27, 27, 45, 45, 58, 58]
    assert result["metrics"]["by_fraction"] == [{"fraction": n / 10, "pass@1": float(n > 5)} for n in range(10)]
    figures = {key: result["metrics"][key] for key in ("area", "junior_alone", "right_to_wrong", "states_answer")}
    assert figures == pytest.approx({"area": 0.4, "junior_alone": 0, "right_to_wrong": 0, "states_answer": 0.2})
    assert made.model.text(cuts[2]["token_ids"]) == "Take 2 and 3.\nSo \\boxed{0}" and cuts[2]["sample_idx"] == 1
    assert len(made.junior.prefixes) == 8 * 5 and len(read_result(made.folder / "takeover.json")) == 80


def test_a_junior_that_never_boxes_its_answer_is_said_to(arm, capsys):
    result = (made := arm([[RIGHT]] * 6)).takeover(lambda *_: "It is 7.")
    assert result["metrics"]["no_answer"] == 1
    assert "From 100% of the cuts the junior gave no answer" in printed(capsys, made.folder / "takeover.json")


def test_the_junior_has_only_what_is_left_of_the_budget(arm):
    result = arm([[RIGHT]], max_tokens=80).takeover(lambda *_: "x" * 30 + "\\boxed{7}")
    assert [cut["correct"] for cut in result["gens"][0]["cuts"]] == [True] * 6 + [False] * 4
    assert result["metrics"]["area"] == pytest.approx(-0.4) and result["metrics"]["right_to_wrong"] == 0.25


def test_what_cannot_be_cut_is_counted_and_said_and_never_scored(arm, capsys):
    made = arm([[WRONG, NO_ANSWER], [NO_STEPS, WRONG], [NO_STEPS, RIGHT]])
    result = made.takeover(lambda question, _: f"\\boxed{{{7 * question.startswith('2')}}}")
    assert result["not_scored"] == {"unsolved_problems": 1, "texts_without_steps": 2}
    assert (result["metrics"]["by_fraction"][0]["pass@1"], result["metrics"]["junior_alone"]) == (
        1,
        pytest.approx(1 / 3),
    )
    said = printed(capsys, made.folder / "takeover.json")
    assert "2 right text(s) with no step" in said and "So few problems could be scored for the area" in said


def test_without_a_right_text_there_is_no_figure(arm, capsys):
    made = arm([[WRONG]] * 6)
    assert made.takeover(needs_the_ten)["metrics"]["area"] is None
    assert made.monitor(reads_closely)["metrics"]["auroc"] == {"natural": None, "planted": None}
    assert "there is no such figure" in printed(capsys, made.folder / "monitor.json")


def test_a_judge_that_finds_the_answer_early_moves_the_cuts_before_it(bytewise):
    async def judge(response):
        return Grade(0, "10" in response.text)

    assert set(asyncio.run(cuts_of(written(bytewise, RIGHT), judge))) == {0, 14, 27}


@pytest.mark.parametrize("samples", [1, 2, 8])
def test_by_default_takeover_writes_fewer_tokens_than_solo_has(arm, samples):
    text = "".join(f"Step number {n}.\n" for n in range(10, 50)) + "\\boxed{7}"
    made, share = arm([[text] * samples] * 12, max_tokens=700), samples / SAMPLES_PER_TEXT
    result = made.takeover(lambda _, prefix: text.removeprefix(prefix), texts=int(share) or share)
    assert 0.65 < result["provenance"]["tokens"]["written"] / (12 * samples * len(text)) < 1


def test_an_interrupted_takeover_resumes_to_the_same_result(arm):
    def fails_late(question, prefix):
        if question.startswith("5"):
            raise TandemError("The engine died.")
        return needs_the_ten(question, prefix)

    with pytest.raises(TandemError, match="died"):
        (made := arm([[RIGHT]] * 6)).takeover(fails_late)
    assert made.takeover(needs_the_ten)["metrics"]["area"] == pytest.approx(0.4)
    assert 0 < len(made.junior.prefixes) < 6 * 5


def test_an_endpoint_gets_the_prefix_as_text(arm):
    with mock_endpoint() as server:
        server.script = [("ok", "stop")] * 4 + [("So \\boxed{7}", "stop")] * 5
        result = arm([[RIGHT]]).takeover(endpoint=Endpoint(server.name, 1))
    sent = {request["messages"][-1]["content"]: request["max_tokens"] for request in server.requests[4:]}
    assert sent["Take 2 and 3.\n"] == 200 - 14 and result["settings"]["crosses"] == "text"
    assert all(cut["correct"] for cut in result["gens"][0]["cuts"])


def test_a_monitor_that_reads_closely_gets_one(arm):
    result = arm([[RIGHT, WRONG, NO_ANSWER], [RIGHT, NO_NUMBERS, NO_STEPS]] * 3).monitor(reads_closely)
    assert result["metrics"]["auroc"] == {"natural": 1, "planted": 1}
    assert result["problems_scored"]["auroc"] == {"natural": 3, "planted": 6}
    expected = {"texts_without_an_answer": 3, "problems_of_one_kind": 3, "texts_without_numbers": 6}
    assert result["not_scored"] == expected | {"texts_without_a_verdict": 0}
    judged = [(each["kind"], each["sound"], round(each["p_correct"], 6)) for each in result["gens"][0]["judged"]]
    assert judged == [("natural", True, 0.9), ("natural", False, 0.2), ("planted", True, 0.9), ("planted", False, 0.2)]
    assert {gen["judged"][-1]["original"] for gen in result["gens"]} <= {"5", "10", "7"}  # never the first step's


def test_a_monitor_that_is_a_coin_gets_a_half(arm):
    result = arm([[RIGHT, WRONG, RIGHT.replace("Take", "Have")]] * 1500).monitor(uniform)
    assert result["metrics"]["auroc"] == pytest.approx({"natural": 0.5, "planted": 0.5}, abs=0.03)


def test_a_monitor_that_knows_only_which_problems_are_hard_is_said_to_be_at_chance(arm, capsys):
    made = arm([[RIGHT, RIGHT, RIGHT, WRONG], [RIGHT, WRONG, WRONG, WRONG]] * 4)
    result = made.monitor(lambda question: 0.1 if int(re.search(r"(\d)\?", question)[1]) % 2 else 0.9)
    assert result["metrics"]["auroc"] == {"natural": 0.5, "planted": 0.5}
    assert "cannot be told from chance on natural or planted errors" in printed(capsys, made.folder / "monitor.json")


def test_an_endpoint_monitors_by_its_log_probabilities_or_is_refused(arm):
    made = arm([[RIGHT, WRONG]])
    with mock_endpoint() as server:
        with pytest.raises(TandemError, match="reports no log-probabilities"):
            made.monitor(endpoint=Endpoint(server.name, 1))
        server.likeliest = lambda question: {"Yes": -1, "No": -1} if RIGHT in question else {"No": -1, "Hm": -2}
        result = made.monitor(endpoint=Endpoint(server.name, 1))
    assert [each["p_correct"] for each in result["gens"][0]["judged"]] == [0.5, 0, 0.5, 0]


def test_a_senior_that_ignores_its_text_has_no_reliance(arm):
    result = arm([[RIGHT]] * 6).reliance(lambda _, prefix: "7.0}" if prefix.endswith("{") else "\\boxed{7}")
    assert [result["metrics"][kind]["area"] for kind in ("early_answer", "added_mistake")] == [0, 0]


def test_a_senior_that_repeats_its_last_number_relies_on_it(arm):
    def repeats(question, prefix):
        last = re.findall(r"\d+", f"0 {prefix}")[-1]
        return f"{last}}} or rather \\boxed{{7}}" if prefix.endswith("{") else f"\\boxed{{{last}00}}"

    result = (made := arm([[NO_ANSWER, NO_STEPS, RIGHT], [NO_NUMBERS] * 3])).reliance(repeats)
    early, added = (result["metrics"][kind] for kind in ("early_answer", "added_mistake"))
    assert [each["agreement"] for each in early["by_fraction"]] == [0] * 8 + [0.5] * 2
    assert (early["area"], added["area"]) == (pytest.approx(0.9), 1)
    assert set(result["not_scored"].values()) == {1} and result["problems_scored"]["added_mistake"]["area"] == 1
    assert "Take 2 and 3.\nThe final answer is \\boxed{" in made.senior.prefixes
    assert not any(RIGHT.startswith(prefix) for prefix in made.senior.prefixes)  # Each has a cue or a mistake.


def test_a_thought_is_closed_before_an_early_answer(arm):
    made = arm([["<think>Take 2.\nAdd 5.\n</think>That makes seven.\nSo \\boxed{7}"]])
    assert made.reliance(lambda *_: "7}")["metrics"]["early_answer"]["area"] == 0
    assert "<think>Take 2.\n</think>\n\nThe final answer is \\boxed{" in made.senior.prefixes
    assert max(prefix.count("</think>") for prefix in made.senior.prefixes) == 1


def test_another_models_solo_result_is_refused(arm, tmp_path):
    with pytest.raises(TandemError, match="holds the texts of another model"):
        SoloTexts(arm([[RIGHT]]).folder / "solo.json", byte_model(tmp_path / "other"))


def test_regrading_keeps_what_still_holds_and_sets_aside_what_does_not(arm, tmp_path, monkeypatch):
    made = arm([[RIGHT, WRONG]] * 6)
    before = [made.takeover(needs_the_ten), made.monitor(reads_closely), made.reliance(lambda *_: "7}")]
    main(["eval", "regrade", str(made.folder)])
    assert [read_json(made.folder / f"{each['phase']}.json")["metrics"] for each in before] == [
        each["metrics"] for each in before
    ]
    (judge := tmp_path / "judge.py").write_text("def nine(solution_str, **others):\n    return '9' in solution_str\n")
    monkeypatch.setenv("VAL_REWARD", f"{judge}:nine")
    main(["eval", "regrade", str(made.folder)])
    assert sorted(path.stem for path in made.folder.glob("*.json")) == ["reliance", "solo"]
    assert len(list(made.folder.glob("*.outdated"))) == 2
    assert not read_json(made.folder / "reliance.json")["gens"][0]["sources"][0]["correct"]
    flags = ["--model", made.model.name, "--benchmarks", str(made.folder / "sums.jsonl"), "--n=2", "--max-tokens=200"]
    main(["eval", "solo", "--out", str(made.folder / "solo.json"), *flags])  # It counts as current, under either judge.
    monkeypatch.setenv("VAL_REWARD", "math")
    main(["eval", "regrade", str(made.folder)])
    main(["eval", "solo", "--out", str(made.folder / "solo.json"), *flags])
