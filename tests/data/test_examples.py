import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.data.reading.parquet import write_parquet
from tandem_rlvr.data.reading.reader import read_problems
from tandem_rlvr.data.sets import examples
from tandem_rlvr.tasks.math import task as math
from tandem_rlvr.tasks.math.task import prompt
from tests.support.commands import write_lines

BOX = r"The answer is \boxed{1200}."


def problem(statement, reference=None, answer="1"):
    return math.problem("s", 0, prompt(statement), answer, reference=reference)


@pytest.mark.parametrize(
    ("row", "steps"),
    [
        ({"answer": "So 3*4 = <<3*4=12>>12.\r\nThen 1200.\n#### 1,200"}, ["So 3*4 = 12.", "Then 1200.", BOX]),
        ({"answer": 1200, "Solution": "Mr. Li pays $5. Then $7 more."}, ["Mr. Li pays $5.", "Then $7 more.", BOX]),
        ({"solution": r"Let $a. B$ hold. So $\boxed{3}$."}, ["Let $a. B$ hold.", r"So $\boxed{3}$."]),
        ({"solution": "As\n\\[\na\n\\]\n\nwe get \\boxed{3}."}, ["As", "\\[\na\n\\]", r"we get \boxed{3}."]),
        ({"final_answer": ["$1200$"], "solution": ["One.\nTwo."]}, ["One.", "Two.", BOX]),
        ({"answer": 1200, "extra_info": {"answer": "One.\nTwo.\n#### 1200"}}, ["One.", "Two.", BOX]),
        ({"answer": 3, "solution": "One.\nSo \\boxed{4}."}, None),
        ({"answer": 3, "solution": "One.\nTwo.\n#### 4"}, None),
        ({"answer": 3, "solution": "Just \\boxed{3}."}, None),
        ({"answer": 3, "solution": "See.\n[asy]dot();[/asy]"}, None),
        ({"answer": 3, "solution": ""}, None),
    ],
)
def test_a_solution_becomes_a_step_to_a_paragraph_and_survives_conversion(tmp_path, row, steps):
    read = read_problems(
        str(write_lines(tmp_path / "a.jsonl", [{"problem": "P", "answer": 1}, {"problem": "Q"} | row]))
    )
    write_parquet(tmp_path / "a.parquet", read)
    for problems in (read, read_problems(str(tmp_path / "a.parquet"))):
        assert examples.worked(problems[1]) == (steps and "\n\n".join(steps))


def test_short_solutions_come_first_and_a_repeat_counts_once():
    short, long = "One.\nTwo.", "One.\nTwo.\nThree and more."
    problems = [problem("a", long), problem("b", short), problem(" b", short), problem("c"), problem("d", short)]
    assert [message["content"][0] for message in examples.choose(problems, 3)[::2]] == ["b", "d", "a"]
    with pytest.raises(TandemError, match=r"EXAMPLES=4 needs that many .* have 3"):
        examples.choose(problems, 4)


def test_examples_follow_a_system_message_are_shown_once_and_are_never_asked():
    shown, system = examples.choose([problem("a b", "One.\nTwo.")], 1), [{"role": "system", "content": "Be brief."}]
    asked = examples.shown_before([problem("a  b"), math.problem("s", 1, system + prompt("c"), "1")], shown)
    assert [each.messages for each in asked] == [system + shown + prompt("c")]
    assert examples.shown_before(asked, shown) == asked
