"""Functions as tools, in each format of calls."""

import json
from dataclasses import replace

import pytest

from tandem_rlvr import TandemError, step_ends
from tandem_rlvr.core.errors import EnvironmentFault
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.tasks.environments.environment import load_environment
from tandem_rlvr.tasks.math import task as math
from tests.support import games
from tests.support.episodes import examples_in
from tests.support.games import play

TOOLS = f"{CHECKOUT}/tests/support/games.py:tools"
SUM = math.problem("sums", 0, math.prompt("2 + 3?"), "5")
ANSWER = r"It is \boxed{5}."
# Each has only what tells its format from the others.
XML_TEMPLATE = """{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>
<function={{ c.function.name }}>{% for k, v in c.function.arguments.items() %}<parameter={{ k }}>{{ v }}</parameter>\
{% endfor %}</function></tool_call>{% endfor %}<|im_end|>{% endfor %}<|im_start|>assistant"""
BARE_TEMPLATE = """{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for c in m.tool_calls or [] %}{"name": "{{ c.function.name }}", "parameters": \
{{ c.function.arguments | tojson }}}{% endfor %}<|im_end|>{% endfor %}<|im_start|>assistant"""


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def observations(response):
    return "".join(turn["text"] for turn in response.turns if turn["author"] == "environment")


def test_the_row_is_the_templates_own_rendering_of_calls_and_results(qwen_like):
    environment = load_environment(TOOLS)
    turn = f"Let me see.\n{call('add', a=2, b=3)}\n{call('shout', text='hi')}"
    (response,) = play(environment, qwen_like, [turn, ANSWER], SUM)
    results = [{"role": "tool", "content": text} for text in ("5", "HI")]
    template = {"tools": [tool.schema for tool in environment.tools], "add_generation_prompt": True, "tokenize": False}
    prompt = qwen_like.tokenizer.apply_chat_template(SUM.messages, **template)
    chat = qwen_like.tokenizer.apply_chat_template(
        [*SUM.messages, {"role": "assistant", "content": turn}, *results], **template
    )
    assert qwen_like.tokenizer.decode(response.prompt_ids) == prompt
    assert qwen_like.tokenizer.decode(response.token_ids) == chat[chat.index(turn) :] + ANSWER + "<|im_end|>"
    assert response.grade.correct and response.grade.reward == 1
    spelt = [
        qwen_like.text(response.token_ids[each.start : each.end]).removeprefix(qwen_like.text([]))
        for each in response.interaction.actions
    ]
    assert spelt == [call("add", a=2, b=3), call("shout", text="hi")]
    assert not any(each.start < end < each.end for each in response.interaction.actions for end in step_ends(response))


def test_a_schema_has_the_types_and_the_docstring():
    parameters = {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}}
    assert load_environment(TOOLS).tools[0].schema["function"] == {
        "name": "add",
        "description": games.add.__doc__,
        "parameters": {"type": "object", "properties": parameters, "required": ["a"]},
    }


@pytest.mark.parametrize(
    ("template", "turn"),
    [
        (XML_TEMPLATE, "<tool_call>\n<function=add>\n<parameter=a>\n40\n</parameter>\n</function>\n</tool_call>"),
        (BARE_TEMPLATE, '{"name": "add", "parameters": {"a": 40}}'),
    ],
    ids=["xml", "bare"],
)
def test_the_format_of_calls_is_the_templates(qwen_like, template, turn):
    (response,) = play(load_environment(TOOLS), qwen_like.with_template(template), [turn, ANSWER], SUM)
    assert observations(response) == "tool\n41assistant" and response.grade.correct


def test_a_format_that_we_cannot_read_is_refused(qwen_like):
    with pytest.raises(TandemError, match="in a format that we cannot read"):
        play(load_environment(TOOLS), qwen_like.with_template(BARE_TEMPLATE.replace('{"name"', "[CALL]")), [], SUM)


def test_a_template_without_tools_gets_them_in_its_system_message(smol):
    (response,) = play(load_environment(TOOLS), smol, [call("add", a=40), ANSWER], SUM)
    assert smol.text(response.prompt_ids).startswith('system\nYou can use these tools:\n{"name": "add"')
    assert observations(response) == "\nuser\n<tool_response>\n41\n</tool_response>\nassistant\n"


@pytest.mark.parametrize(
    ("turn", "told"),
    [
        ("<tool_call>{oops}</tool_call>", "is not valid JSON"),
        ('<tool_call>{"name": "add", "arguments": {"a": 1}', "is not valid JSON"),
        ("<tool_call>" + "[" * 1200, "is not valid JSON"),
        ("<tool_call>3</tool_call>", "must be one JSON object"),
        (call("mul", a=1), "There is no tool 'mul'. The tools are add, shout."),
        (call("add", a="x"), "a: Input should be a valid integer"),
        (call("add", a=1, c=2), "c: Extra inputs are not permitted"),
        (call("add"), "a: Field required"),
        (call("shout", text="a", case="__class__"), "Input should be 'upper' or 'lower'"),
        (call("shout", text=""), "There is nothing to repeat."),
    ],
    ids=range(10),
)
def test_the_error_of_a_malformed_call_is_its_observation(qwen_like, turn, told):
    (response,) = play(load_environment(TOOLS), qwen_like, [turn, ANSWER], SUM)
    assert told in observations(response) and [each.malformed for each in response.interaction.actions] == [True]


def test_a_call_inside_thinking_is_none(qwen_like):
    (response,) = play(
        load_environment(TOOLS), qwen_like.with_thinking(True), [f"{call('add', a=1)}</think>{ANSWER}"], SUM
    )
    assert not response.interaction.actions and response.grade.correct


@pytest.mark.parametrize("max_turns", [1, 2])
def test_a_box_in_a_call_or_in_its_result_is_no_answer(qwen_like, max_turns):
    turn = call("shout", text="X", case="lower").replace("X", r"\\boxed{5}")
    (response,) = play(load_environment(TOOLS, max_turns=max_turns), qwen_like, [turn, "Done."], SUM)
    assert r"\boxed{5}" in response.text and response.grade.status == "no_answer"


def test_methods_as_tools_share_their_instance(qwen_like, tmp_path):
    (tmp_path / "ledger.py").write_text(
        "class Ledger:\n"
        "    def reset(self, problem, seed):\n        self.total = int(problem.answer)\n"
        "    async def spend(self, json: int) -> dict:\n        'Spend.'\n"
        "        self.total //= json\n        return {'left': self.total}\n"
        "    tools = [spend]\n"
    )
    ledger = load_environment(f"{tmp_path}/ledger.py:Ledger")
    for response in play(ledger, qwen_like, [call("spend", json=2)] * 2 + [ANSWER], SUM, n=2):
        assert '{"left": 2}' in response.text and '{"left": 1}' in response.text
    with pytest.raises(EnvironmentFault, match=r"failed in spend: ZeroDivisionError.*\(ledger\.py, line 6\)"):
        play(ledger, qwen_like, [call("spend", json=0)], SUM)


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print(2 + 3)", "\n5\n"),
        ("2 + 3", "printed nothing"),
        ("print('so far'); 1 / 0", "Error: ZeroDivisionError: division by zero"),
        (f"print(open({__file__!r}).read())", "Error: "),
        ("while True: print('x' * 999)", "Error: it wrote too much"),
    ],
    ids=range(5),
)
def test_python_runs_in_the_sandbox(qwen_like, code, told):
    (response,) = play(load_environment("python"), qwen_like, [call("python", code=code), ANSWER], SUM)
    assert told in observations(response) and response.grade.correct


def test_the_examples_in_the_docs_work(qwen_like, tmp_path):
    (file := tmp_path / "docs.py").write_text("\n".join(examples_in("ENVIRONMENTS.md")))
    (response,) = play(load_environment(f"{file}:tools"), qwen_like, [call("choose", n=5, k=2), ANSWER], SUM)
    assert "\n10\n" in observations(response)
    problem = replace(SUM, columns={"balances": {"Ada": 5}})
    (response,) = play(load_environment(f"{file}:Ledger"), qwen_like, [call("balance", name="Ada"), ANSWER], problem)
    assert "\n5\n" in observations(response) and not load_environment(f"{file}:Board").tools
