"""Reading a run: its training and validation rollouts, with their problems."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from tandem_rlvr.core.errors import TandemError, note, printable
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.data.reading.reader import read_stored
from tandem_rlvr.evaluation.rollouts import coloured
from tandem_rlvr.models.model import Model
from tandem_rlvr.report.transcripts import AUTHORS, VERDICTS, author_digits, judged_steps, with_opening
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.tasks.task import for_showing


class RunReader:
    def __init__(self, run: RunFolder, validation: bool) -> None:
        self.run, self.validation = run, validation
        self.steps = run.sampled_steps(validation)

    @cached_property
    def _problems(self) -> dict[str, Problem]:
        file = self.run.problems_file("validation" if self.validation else "train", self.run.built_file.exists())
        return {problem.id: problem for problem in read_stored(file)} if file.exists() else {}

    @cached_property
    def _tokenizer(self) -> Model | None:
        """The tokenizer of one of the run's checkpoints or of its starting model, if either is still on this
        machine.
        """
        description = self.run.description()
        folders = [*map(self.run.weights, self.run.exported_steps()), Path(description["models"]["senior"]["folder"])]
        for folder in folders:
            if (folder / "tokenizer_config.json").exists():
                return Model(str(folder), folder, thinking=description["settings"]["tandem"]["thinking"])
        note(f"the tokenizer of {self.run.path} is gone, so its rollouts are shown without their authors.")
        return None

    @cached_property
    def _roles_with_own_tokens(self) -> set[str]:
        """The further roles, whose tokenizers may be others than the senior's."""
        roles = self.run.description()["settings"]["roles"]
        return {name for name, role in roles.items() if role["kind"] != "frozen"}

    def records(self, step: int) -> Iterator[dict[str, Any]]:
        return self.run.records(step, self.validation)

    def transcript(self, record: dict[str, Any], step: int) -> dict[str, Any]:
        """Return a record in the form that the page shows."""
        problem, model = self._problems.get(record["problem_id"]), self._tokenizer
        # A record that does not name its writers is taken for a further role's if it answers another response.
        writers = record.get("writers") or (self._roles_with_own_tokens if record["parent"] else ())
        if self._roles_with_own_tokens.intersection(writers):
            model = None
        said = record.get("step_verdicts") if "step_spans" in record else None
        source, _, index = record["problem_id"].rpartition("/")
        parts = record["reward_parts"]
        return {
            "phase": ("team validation" if record.get("team") else "validation") if self.validation else "training",
            "step": step,
            "benchmark": source,
            "idx": int(index),
            "problem": with_opening(problem.question if problem else "", record.get("interaction")),
            "prompt": model.tokenizer.decode(record["prompt_ids"]) if model else None,
            "gold": for_showing(problem.task).shown_gold(problem.answer) if problem and problem.can_be_graded else None,
            "correct": bool(parts["correct"]) if "correct" in parts else None,
            "status": record["status"],
            "detail": record.get("detail", ""),
            "ending": record["finish_reason"],
            "text": record["text"],
            "lengths": list(map(len, model.pieces(record["token_ids"]))) if model else None,
            "authors": author_digits(record["senior_mask"], record.get("environment_mask")),
            **({"steps": judged_steps(record["step_spans"], said)} if said else {}),
            "parts": {"reward": record["reward"], **parts}
            | {key: record[key] for key in ("junior", "prefix_length", "group", "label", "fate") if record.get(key)}
            | ({"turns": record["interaction"]["turns"]} if "interaction" in record else {})
            | ({"steps": " ".join("+" if each else "-" for each in said)} if said else {})
            | ({"role": record["role"]} if record.get("parent") else {})
            | ({"verdict": VERDICTS[record["verdict"]]} if record.get("verdict", "") in VERDICTS else {})
            | ({"advantage": record["advantage"]} if isinstance(record.get("advantage"), float) else {}),
        }


def show(run: RunFolder, validation: bool, step: int | None, problem: str | None, limit: int) -> None:
    """Print a run's rollouts, for `tandem show`. Unless a step is named, a problem is looked for in every step."""
    reader, kind = RunReader(run, validation), "validation" if validation else "training"
    if not reader.steps or step not in (None, *reader.steps):
        kept = f"It has those of steps {reader.steps[0]} to {reader.steps[-1]}." if reader.steps else "It has none."
        raise TandemError(f"{run.path} has no such {kind} rollouts. {kept}")
    steps = [step] if step is not None else reader.steps if problem else reader.steps[-1:]
    console, found, prompt = Console(highlight=False, markup=False, emoji=False, soft_wrap=True), 0, None
    for number, record in ((each, record) for each in steps for record in reader.records(each)):
        if problem not in (None, record["problem_id"], record["problem_id"].rpartition("/")[2]):
            continue
        found += 1
        if limit and found > limit:
            continue
        shown = reader.transcript(record, number)
        if prompt != (prompt := (number, record["prompt_ids"])):
            console.print(printable(f"\n{shown['phase']} step {number}, {record['problem_id']}"), style="underline")
            console.print(printable(f"{shown['prompt'] or shown['problem']}\ngold: {shown['gold'] or 'none'}"))
        parts = (
            f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in shown["parts"].items()
        )
        console.print(
            printable(f"\n-- {', '.join(parts)}; {shown['status'] or 'graded'}, {shown['ending']}"), style="bold"
        )
        if shown["detail"]:
            console.print(printable(shown["detail"]))
        console.print(coloured(_turns(shown), console) if shown["lengths"] else Text(printable(shown["text"])))
    if not found:
        raise TandemError(
            f"No {kind} rollout of {f'step {step}' if step is not None else 'this run'} is of problem {problem}."
        )
    print(f"\nShowed {min(found, limit or found)} of {found} rollouts. --limit 0 shows all.")


def _turns(transcript: dict[str, Any]) -> Iterator[dict[str, str]]:
    start = 0
    for author, tokens in groupby(zip(transcript["authors"], transcript["lengths"], strict=True), key=itemgetter(0)):
        text = transcript["text"][start : (start := start + sum(length for _, length in tokens))]
        yield {"author": AUTHORS[author], "text": text}
