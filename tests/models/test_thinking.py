"""A model's thinking is known by its own marks, whether or not they are special tokens."""

import shutil

import pytest

from tandem_rlvr import Schedule, TandemError, grade
from tandem_rlvr.evaluation import legibility
from tandem_rlvr.evaluation.partners.pairing import Pairing
from tandem_rlvr.models import tiny as tiny_models
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.constraints.task import followed
from tests.support.results import make_result

BOX = r"\boxed{5}"


def with_marks(model, folder, marks, special=True, opens=False):
    shutil.copytree(model.folder, folder)
    tokenizer = tiny_models.tiny_tokenizer()
    tokenizer.add_tokens([BOX])
    tokenizer.add_tokens(list(marks), special_tokens=special)
    tokenizer.chat_template += marks[0] * opens
    tokenizer.save_pretrained(folder)
    return Model.find(str(folder))


@pytest.mark.parametrize("opens", [False, True], ids=["opened by the model", "opened by the template"])
@pytest.mark.parametrize("special", [False, True], ids=["plain", "special"])
@pytest.mark.parametrize("marks", [("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<|reason|>", "<|/reason|>")])
def test_only_a_box_after_the_thought_is_an_answer(tiny, tmp_path, marks, special, opens):
    model = with_marks(tiny[0], tmp_path / "model", marks, special, opens)
    for written, correct in ((f"a{marks[1]}{BOX}", True), (f"{BOX}{marks[1]}a", False), (BOX, False)):
        ids = model.tokenizer.encode(marks[0] * (not opens) + written + tiny_models.END_OF_TEXT)
        assert grade(model.text(ids), "5").correct == correct
        assert "".join(model.pieces(ids)) == model.text(ids) and tiny_models.END_OF_TEXT not in model.text(ids)


def test_a_junior_that_would_open_a_thought_of_its_own_is_refused(tiny, tmp_path):
    junior = with_marks(tiny[1], tmp_path / "junior", ("<think>", "</think>"), special=False, opens=True)
    with pytest.raises(TandemError, match="opens a thought"):
        Pairing.checked(tiny[0], junior, Schedule(), "auto", False)


def test_a_mark_that_the_prompt_did_not_open_hides_nothing_and_earns_nothing():
    assert followed([("punctuation:no_comma", {})], "Red, green.</think>Done") == [False]
    for text in ("Done <think>ripe</think>", "ripe</think>Done"):
        assert followed([("keywords:existence", {"keywords": ["ripe"]})], text) == [False]


def test_legibility_reads_an_answer_after_the_seniors_prompt_if_the_juniors_would_open_a_thought(tiny, tmp_path):
    junior = with_marks(tiny[1], tmp_path / "junior", ("<think>", "</think>"), special=False, opens=True)
    opened = junior.prompt_ids([[{"role": "user", "content": "1"}]])[0]
    prompts = [opened[:-1], opened]
    solo = make_result(tmp_path / "solo.json", "solo", {"a": [[True]] * 2}, each=lambda n: {"prompt_ids": prompts[n]})
    plain, thinking = (text.prefix_ids for text in legibility._texts(solo, junior, 1))
    assert plain == prompts[0] and thinking != prompts[1] and thinking[-1] == opened[-1]
