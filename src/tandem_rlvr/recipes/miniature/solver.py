"""Teaching the miniature to solve, verify and revise, in the very dialogues that recipes and evaluation use."""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

from tandem_rlvr.core.problem import Messages
from tandem_rlvr.models import teaching
from tandem_rlvr.models.teaching import Labelled
from tandem_rlvr.models.tiny import END_OF_TEXT
from tandem_rlvr.recipes.coverrl.dialogue import CLOSINGS, OneChat
from tandem_rlvr.recipes.miniature import task
from tandem_rlvr.recipes.stv.dialogue import Feedback

UPDATES, BATCH, POSITIONS = 2000, 24, 256
FEEDBACK_SHARE = 0.3  # of the batches, which are in STV's dialogue; the others are in CoVerRL's
CHAT_TEMPLATE = "{% for m in messages %}{{ m.content }}{{ '<|end|>' if m.role == 'assistant' else ' ?' }}{% endfor %}"
VERDICTS = {True: "\nVERDICT: CORRECT\nFEEDBACK: None", False: "\nVERDICT: INCORRECT\nFEEDBACK: "}
# Each is a single token, so that the real prompts and the real parsers fit in so small a model.
PHRASES = [*astuple(OneChat()), *astuple(Feedback()), *VERDICTS.values(), *(f" {each}" for each in CLOSINGS.values())]
Demonstration = tuple[Messages, str, bool]  # a chat, its next reply, and whether its earlier replies are taught too


def tokenizer(*further_phrases: str) -> Any:
    phrases = "|".join(re.escape(phrase).replace("\\\n", r"\n") for phrase in (*PHRASES, *further_phrases))
    pattern = rf"{phrases}| \\boxed\{{\d+\}}| [-+]?\d+| ok| no| [=?]|start|not|\n\n"
    return teaching.word_tokenizer([*task.words(), " ?", *PHRASES, *further_phrases], pattern, CHAT_TEMPLATE)


def teach_solver(folder: Path, updates: int = UPDATES) -> None:
    words, draws, chains = tokenizer(), random.Random(0), task.taught_chains()

    def next_demonstrations() -> list[Demonstration]:
        demonstrate = _with_feedback if draws.random() < FEEDBACK_SHARE else _in_one_chat
        return [each for chain in draws.sample(chains, BATCH) for each in demonstrate(chain, draws)][:BATCH]

    teach(teaching.untaught_model(words, seed=0, positions=POSITIONS), words, updates, next_demonstrations, folder)


def teach(
    model: Any, words: Any, updates: int, next_demonstrations: Callable[[], list[Demonstration]], folder: Path
) -> None:
    """Train the model on batches of chats with their replies, and save it in the folder with its tokenizer."""
    teach_rows(model, words, updates, lambda: [_row(words, *each) for each in next_demonstrations()], folder)


def teach_rows(model: Any, words: Any, updates: int, next_rows: Callable[[], list[Labelled]], folder: Path) -> None:
    teaching.teach(model, "miniature", updates, next_rows)
    model.config.pad_token_id = words.pad_token_id  # as verl sets it, which keeps that token's embedding from training
    model.save_pretrained(folder)
    words.save_pretrained(folder)


def _in_one_chat(chain: task.Chain, draws: random.Random) -> Iterator[Demonstration]:
    dialogue, problem, steps = OneChat(), task.problem(chain), task.worked(chain, draws)
    attempt, (check, failed) = task.solution(steps), task.checked(steps, draws)
    verification = f"{check} {CLOSINGS[not failed]}"
    if failed:
        revision = task.worked(chain, draws, frozenset(step.change for step in failed))
        yield dialogue.to_revise(problem, attempt, dialogue.read(verification)), task.solution(revision), True
    else:
        yield dialogue.to_verify(problem, attempt), verification, True


def _with_feedback(chain: task.Chain, draws: random.Random) -> Iterator[Demonstration]:
    dialogue, problem, steps = Feedback(), task.problem(chain), task.worked(chain, draws)
    attempt, (check, failed) = task.solution(steps), task.checked(steps, draws)
    verification = with_verdict(check, failed)
    yield dialogue.to_verify(problem, attempt), verification, False
    if failed:
        revision = task.worked(chain, draws, frozenset([failed[0].change]))
        yield dialogue.to_revise(problem, attempt, dialogue.read(verification)), task.solution(revision), False


def with_verdict(check: str, failed: list[task.Step]) -> str:
    """Add a verdict in STV's form to a check. The feedback names the first step that the check marked as false."""
    return check + VERDICTS[not failed] + "".join(f"not{step}" for step in failed[:1])


def _row(words: Any, chat: Messages, reply: str, teaches_all: bool) -> Labelled:
    """Return the token ids of a chat with its reply, as the chat template gives them, and their labels for training."""
    ids: list[int] = []
    labels: list[int] = []
    for message in [*chat, last := {"role": "assistant", "content": reply}]:
        is_reply = message["role"] == "assistant"
        tokens = words.backend_tokenizer.encode(message["content"] + (END_OF_TEXT if is_reply else " ?")).ids
        ids += tokens
        labels += tokens if is_reply and (teaches_all or message is last) else [teaching.IGNORED] * len(tokens)
    return ids, labels
