"""Reading a run's training, validation and test problems."""

import heapq
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import is_among
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.problem import ENVIRONMENT_TASK, Messages, Problem, require_task, with_distinct_ids
from tandem_rlvr.core.settings import Files, Settings, is_tested_on_own_problems
from tandem_rlvr.data.reading.reader import READER_RULE, listed, read_problems, read_published, read_together
from tandem_rlvr.data.sets import arithmetic, audit, benchmarks, examples, from_environment, training_sets
from tandem_rlvr.data.sets.copies import copies
from tandem_rlvr.models.model import Model
from tandem_rlvr.rewards import composite
from tandem_rlvr.rewards.reward import COMPOSITE, WRONG
from tandem_rlvr.tasks.environments.environment import environment_of
from tandem_rlvr.tasks.task import load_task, tasks_among
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import overlap

Purpose = Literal["train", "validation", "test"]
GENERATED_SETS = (*arithmetic.SETS, from_environment.NAME)  # Each has its own validation and test problems.


@dataclass(frozen=True)
class RunData:
    problems: dict[str, list[Problem]]  # by purpose, with the examples in their prompts
    examples: Messages
    val_files: Files | None  # what the validation problems came from
    reader_rule: int = READER_RULE
    compared_with: Sequence[str] = ()  # the benchmarks whose copies were left out

    @property
    def tasks(self) -> set[str]:
        return tasks_among(problem for found in self.problems.values() for problem in found)

    def longest_prompt(self, model: Model) -> int:
        """Return the number of tokens in the longest prompt.

        Only the prompts with the most characters are tokenised.
        """
        chats = [problem.messages for problem in self.problems["train"]]
        longest = heapq.nlargest(100, chats, key=lambda chat: sum(len(message["content"]) for message in chat))
        return max(map(len, model.prompt_ids(longest)))


def entries(files: str | Sequence[str]) -> list[str]:
    """Return the names in a list of files, or in a text with commas, which may have verl's brackets and quotes."""
    if isinstance(files, str) and os.path.isfile(files):
        return [files]
    names = files.strip("[]").split(",") if isinstance(files, str) else files
    return [name.strip().strip("'\"") for name in names if name.strip()]


def validation_files(draft: Draft) -> Files | None:
    """Return the validation files. If the user names only training files, the profile's default ones are not used."""
    data = draft.settings().data
    follows = "data.train_files" in draft.chosen and "data.val_files" not in draft.chosen
    return _companion(entries(data.train_files)) if follows else data.val_files


def is_unbuilt(entry: str) -> bool:
    """Say whether reading this entry would first download it and write it under DATA_ROOT."""
    if entry == "deepscaler":
        return not all((data_root() / f"deepscaler/{name}.parquet").exists() for name in ("train", "heldout"))
    if entry in training_sets.ON_HUB:
        return not training_sets.built_file(entry).exists()
    return benchmarks.is_unbuilt(entry)


def read_built(settings: Settings, val_files: Files | None) -> None:
    """Read the entries that need no building, without a tokenizer, so that a dry run raises what a launch would."""
    named: dict[Purpose, Files | None] = {"train": settings.data.train_files, "validation": val_files}
    named["test"] = settings.tandem.test_files
    read_together(
        partial(_read, entry, purpose, settings)
        for purpose, files in named.items()
        for entry in entries(files or [])
        if not is_unbuilt(entry)
    )


def prepare(settings: Settings, val_files: Files | None, model: Model, avoided: Sequence[str] = ()) -> RunData:
    """Read, check and split the run's problems. `avoided` names the built benchmarks whose copies are left out."""
    data, keeps_overlap = settings.data, overlap.keeps_overlap(settings)
    if "deepscaler" in entries(data.train_files) + entries(val_files or []) and is_unbuilt("deepscaler"):
        training_sets.build_deepscaler(data_root() / "deepscaler", training_sets.Screening(model.reference))
    if (test_files := settings.tandem.test_files) and settings.tandem.builds_rows:
        raise TandemError("This recipe makes its own test set. Leave TEST_FILES unset, and name others in BENCHMARKS.")
    named: dict[Purpose, Files | None] = {"train": data.train_files, "validation": val_files, "test": test_files}
    train, validation, test = read_together(
        partial(_load, files, name, model, settings) for name, files in named.items()
    )
    if settings.reward.custom_reward_function == WRONG:
        require_task("math", train, "REWARD=wrong")
    if settings.tandem.only_task:
        require_task(settings.tandem.only_task, train + validation, settings.tandem.arm)
    read, published = len(train), benchmarks.read_built(avoided)
    train = overlap.without_copies(train, "training", published, "benchmark problems")
    if entries(val_files or []) == ["deepscaler"]:
        validation = overlap.without_copies(validation, "validation", published, "benchmark problems")
    if not val_files:
        if len({problem.key for problem in train}) == 1:
            raise TandemError(
                f"{', '.join(entries(data.train_files))} has only one problem, so none can be held out for "
                "validation. Add problems, or name VAL_FILES and set TRAIN_BATCH=1 MINI_BATCH=1."
                + " An environment that makes its own needs no file."
                * (train[0].task == ENVIRONMENT_TASK)
            )
        train, validation = _hold_out(train, settings)
        val_files = f"{len(validation)} held out of the training files"
    if not test and _needs_own_test(settings, train + validation) and (beside := _test_beside(settings, val_files)):
        test = _load(beside, "test", model, settings)
    if not keeps_overlap:
        train = overlap.without_copies(train, "training", validation + test, "validation or test problems")
        validation = overlap.without_copies(validation, "validation", test, "test problems")
        if not test and _needs_own_test(settings, train + validation) and _spare(train, settings) > 0:
            train, test = _hold_out(train, settings)
    shown = examples.choose(train, settings.tandem.examples)
    if shown:
        train = _after_examples(train, shown, "train", model, settings)
        validation = _after_examples(validation, shown, "validation", model, settings)
        test = test and _after_examples(test, shown, "test", model, settings)
    if settings.reward.custom_reward_function == COMPOSITE:
        asks = bool(composite.Weights.parse(settings.tandem.reward_weights).think) and not settings.tandem.thinking
        train = short_enough("train problems, asked to think", composite.prepared(train, asks), model, settings)
    train = train[: data.train_max_samples] if data.train_max_samples > 0 else train
    validation = validation[: data.val_max_samples] if data.val_max_samples > 0 else validation
    if len(train) < data.train_batch_size and not settings.tandem.builds_rows:
        others = f" The other {read - len(train)} are held out, examples or past a limit." if read > len(train) else ""
        raise TandemError(
            f"There are {len(train)} training problems, fewer than TRAIN_BATCH={data.train_batch_size}.{others} "
            "Add problems, or lower TRAIN_BATCH and MINI_BATCH."
        )
    trained_on = {problem.key for problem in train}
    if seen := sum(problem.key in trained_on for problem in validation):
        note(f"{seen} of the {len(validation)} validation problems are also trained on.")
    problems = {"train": train, "validation": validation} | ({"test": test} if test else {})
    return RunData(problems, shown, val_files, compared_with=avoided)


def _spare(train: list[Problem], settings: Settings) -> int:
    return len(train) - settings.data.train_batch_size - settings.tandem.examples


def _hold_out(train: list[Problem], settings: Settings) -> tuple[list[Problem], list[Problem]]:
    """Return the rest, and a twentieth of the problems. No seed has a say, so that all arms hold out the same."""
    count = max(1, min(settings.tandem.most_held_out, len(train) // 20, _spare(train, settings)))
    rest, held = training_sets.split(train, count, seed=0)
    if overlap.keeps_overlap(settings):
        keys = {problem.key for problem in held}
        return [problem for problem in rest if problem.key not in keys], held
    copied = copies(rest, held)
    return [problem for position, problem in enumerate(rest) if position not in copied], held


def _needs_own_test(settings: Settings, problems: list[Problem]) -> bool:
    """Say whether a test set must be held out. A generated set has one, and a recipe that builds rows makes one."""
    has_one = settings.tandem.builds_rows or entries(settings.data.train_files) in ([name] for name in GENERATED_SETS)
    other_tasks = tasks_among(problems) - {"math"}
    return not has_one and is_tested_on_own_problems(settings.tandem.model_dump(), other_tasks)


def _test_beside(settings: Settings, val_files: Files | None) -> str | None:
    """Return the heldout.parquet beside a train.parquet as the test set, if the run validates on something else."""
    beside = _companion(entries(settings.data.train_files))
    is_free = beside and beside.endswith(".parquet") and not is_among(Path(beside), entries(val_files or []))
    return beside if is_free else None


def _companion(files: list[str]) -> str | None:
    """Return the validation set that goes with these training files, if there is one."""
    if len(files) != 1:
        return None
    if files[0] in (*GENERATED_SETS, "deepscaler"):
        return files[0]
    beside = files[0].removesuffix("train.parquet") + "heldout.parquet"
    return beside if files[0].endswith("train.parquet") and os.path.exists(beside) else None


def _load(files: str | Sequence[str] | None, purpose: Purpose, model: Model, settings: Settings) -> list[Problem]:
    if purpose != "train" and not files:
        return []
    names = entries(files or [])
    found = read_together(partial(_read, name, purpose, settings) for name in names)
    kept = [
        each
        for name, problems in zip(names, found, strict=True)
        for each in short_enough(name, problems, model, settings)
    ]
    if not kept:
        raise TandemError(
            f"No {purpose} problem is left; all are over MAX_PROMPT={settings.data.max_prompt_length} tokens."
        )
    return with_distinct_ids(kept, ", ".join(names))


def _after_examples(
    problems: list[Problem], shown: Messages, purpose: str, model: Model, settings: Settings
) -> list[Problem]:
    kept = short_enough(
        f"{purpose} problems with their examples", examples.shown_before(problems, shown), model, settings
    )
    if not kept:
        raise TandemError(
            f"No {purpose} problem is left: each is an example, or is over "
            f"MAX_PROMPT={settings.data.max_prompt_length} tokens "
            f"with the {len(model.prompt_ids([shown])[0])} of the examples. Raise that, or lower EXAMPLES."
        )
    return kept


def short_enough(name: str, problems: list[Problem], model: Model, settings: Settings) -> list[Problem]:
    limit = settings.data.max_prompt_length
    overlong = audit.overlong(problems, lambda: model, limit, model.template)
    if overlong:
        places = listed([finding.message for finding in overlong])
        note(f"{name}: left out for being over MAX_PROMPT={limit}: {places}")
    dropped = {finding.positions[0] for finding in overlong}
    return [problem for position, problem in enumerate(problems) if position not in dropped]


def _read(entry: str, purpose: Purpose, settings: Settings) -> list[Problem]:
    task, environment = load_task(settings.tandem.task), environment_of(settings.tandem)
    task = environment.task_beside(task) if environment else task
    if entry == from_environment.NAME:
        if not environment or environment.tools:
            raise TandemError(f"The problems `{entry}` are those that an RL_ENV with a `step` makes for itself.")
        return from_environment.problems(purpose, settings.tandem.most_held_out if purpose == "validation" else None)
    if (published := _read_published(entry, purpose, settings)) is not None:
        return list(map(task.posed, published)) if task else published
    rewards = [settings.reward.custom_reward_function, settings.tandem.val_reward if purpose != "train" else None]
    own_reward = any(reward and not reward.is_built_in for reward in rewards)
    source = str(training_sets.local_copy(entry)) if entry in training_sets.ON_HUB else entry
    read = read_problems if purpose == "train" else benchmarks.load_one
    drop_odd_rows, answers_optional = settings.tandem.drop_odd_rows, bool(settings.tandem.label_free)
    return read(
        source, drop_odd_rows=drop_odd_rows, own_reward=own_reward, answers_optional=answers_optional, task=task
    )


def _read_published(entry: str, purpose: Purpose, settings: Settings) -> list[Problem] | None:
    """Return the problems of the built-in task or of DeepScaleR, whose rows are all kept. For other entries, None."""
    if entry in arithmetic.SETS:
        return arithmetic.problems("heldout" if purpose == "test" else purpose, entry)
    if entry == "deepscaler" and purpose == "train":
        return training_sets.read_deepscaler(data_root() / "deepscaler", bool(settings.tandem.keep_overlap))
    if entry == "deepscaler":
        return read_published(str(data_root() / "deepscaler/heldout.parquet"))
    return read_published(entry) if entry.removesuffix(":train") == training_sets.DEEPSCALER else None
