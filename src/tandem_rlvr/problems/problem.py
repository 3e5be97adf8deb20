"""A problem, and verl's parquet schema for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.errors import TandemError, note
from tandem_rlvr.files import replacing, sha256_of
from tandem_rlvr.models import Messages

INSTRUCTION = (
    r"Solve the following math problem step by step. "
    r"Put your final answer inside \boxed{}, like \boxed{42} or \boxed{\frac{1}{2}}."
)

CHECKED_MARK = b"tandem_rlvr.checked"  # in a parquet file's metadata: we wrote it, and its answers are final


@dataclass(frozen=True)
class Problem:
    source: str
    index: int
    messages: Messages
    answer: str
    place: str = ""  # where the user finds it, such as "line 12"
    subset: str | None = None
    solution: str | None = None  # the file's own worked text, from which an example can be made

    @property
    def id(self) -> str:
        return f"{self.source}/{self.index}"

    @property
    def statement(self) -> str:
        return self.messages[-1]["content"].removesuffix(INSTRUCTION).strip()

    @property
    def key(self) -> str:
        return key_of(self.messages[-1]["content"])


def key_of(question: str) -> str:
    """What copies of one problem share, whatever their white space."""
    return "".join(question.removesuffix(INSTRUCTION).split())


def as_chat(statement: str) -> Messages:
    return [{"role": "user", "content": statement if statement.endswith(INSTRUCTION) else f"{statement} {INSTRUCTION}"}]


def with_distinct_ids(problems: list[Problem], name: str) -> list[Problem]:
    """Seeds and rollout records go by id, so if two problems share one, all are numbered by their position."""
    seen: dict[str, Problem] = {}
    for problem in problems:
        if (first := seen.setdefault(problem.id, problem)) is not problem:
            note(
                f"{name}: {first.place} and {problem.place} share the id {problem.id}, so all problems are "
                "renumbered from 0, in the order in which they were read."
            )
            return [replace(problem, index=index) for index, problem in enumerate(problems)]
    return problems


def content_hash(problems: Sequence[Problem]) -> str:
    """Covers what a model and the grader see, whatever file it came from."""
    return sha256_of([(problem.messages, problem.answer) for problem in problems])


def write_parquet(path: Path, problems: Sequence[Problem], ability: str = "math") -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = [
        {
            "data_source": problem.source,
            "prompt": problem.messages,
            "ability": ability,
            "reward_model": {"ground_truth": problem.answer, "style": "rule"},
            "extra_info": {"index": problem.index}
            | {name: text for name, text in (("subset", problem.subset), ("solution", problem.solution)) if text},
        }
        for problem in problems
    ]
    with replacing(path) as temporary:
        pq.write_table(pa.Table.from_pylist(rows, metadata={CHECKED_MARK: b"1"}), temporary)


def require_rebuildable(path: Path, source: str) -> None:
    """A builder chooses its files' names, so it may replace only what it built itself."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not path.exists():
        return
    try:
        table = pq.read_table(path, columns=["data_source", "ability"])
    except pa.ArrowException as error:
        raise TandemError(f"{path} is in the way, and we did not build it. Move it, or set --out-dir.") from error
    if set(table["data_source"].to_pylist()) != {source}:
        raise TandemError(f"{path} is in the way, and holds other problems than {source}. Move it, or set --out-dir.")
