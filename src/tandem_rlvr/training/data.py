"""A run's training and validation problems."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tandem_rlvr.errors import TandemError
from tandem_rlvr.locations import data_root
from tandem_rlvr.models import Model
from tandem_rlvr.problems import arithmetic, audit, benchmarks, training_sets
from tandem_rlvr.problems.problem import Problem
from tandem_rlvr.problems.reader import listed, read_problems
from tandem_rlvr.training.settings import Config, Settings

Purpose = Literal["train", "validation"]


def entries(files: str | Sequence[str]) -> list[str]:
    """A list, or text with commas, which may be in the brackets and quotes that verl's launchers use."""
    if isinstance(files, str) and os.path.isfile(files):
        return [files]
    names = files.strip("[]").split(",") if isinstance(files, str) else files
    return [name.strip().strip("'\"") for name in names if name.strip()]


def training_and_validation(settings: Settings, model: Model) -> tuple[list[Problem], list[Problem]]:
    data = settings.config.data
    train = _load(entries(data.train_files), "train", model, settings.config)
    if "data.train_files" in settings.chosen and "data.val_files" not in settings.chosen:
        train, validation = _own_validation(settings, train, model)
    else:
        validation = _load(entries(data.val_files), "validation", model, settings.config)
    train = train[: data.train_max_samples] if data.train_max_samples > 0 else train
    validation = validation[: data.val_max_samples] if data.val_max_samples > 0 else validation
    if len(train) < data.train_batch_size:
        raise TandemError(f"There are {len(train)} training problems, fewer than TRAIN_BATCH={data.train_batch_size}.")
    trained_on = {problem.statement for problem in train}
    if seen := sum(problem.statement in trained_on for problem in validation):
        print(f"note: {seen} of the {len(validation)} validation problems are also trained on.", file=sys.stderr)
    return train, validation


def _own_validation(settings: Settings, train: list[Problem], model: Model) -> tuple[list[Problem], list[Problem]]:
    """With TRAIN_FILES alone, validation should be on the user's kind of problem and not on the profile's."""
    data = settings.config.data
    files = entries(data.train_files)
    if len(files) == 1:
        beside = files[0].removesuffix("train.parquet") + "heldout.parquet"
        if files[0] in (arithmetic.NAME, "deepscaler") or (
            files[0].endswith("train.parquet") and os.path.exists(beside)
        ):
            data.val_files = beside if files[0].endswith("train.parquet") else files[0]
            return train, _load([data.val_files], "validation", model, settings.config)
    held = min(1000, max(1, len(train) // 20), max(1, len(train) - data.train_batch_size))
    data.val_files = f"{held} held out of the training files"
    return training_sets.split(train, held, seed=0, group_repeats=True)


def _load(files: list[str], purpose: Purpose, model: Model, config: Config) -> list[Problem]:
    kept, max_prompt_tokens = [], config.data.max_prompt_length
    for entry in files:
        problems = _read(entry, purpose, model, config.tandem.arithmetic_edition)
        overlong = audit.overlong(problems, lambda: model, max_prompt_tokens)
        if overlong:
            places = listed([finding.message for finding in overlong])
            print(f"note: {entry}: left out for being over MAX_PROMPT={max_prompt_tokens}: {places}", file=sys.stderr)
        dropped = {finding.positions[0] for finding in overlong}
        kept += [problem for position, problem in enumerate(problems) if position not in dropped]
    if not kept:
        raise TandemError(f"No {purpose} problem is left; all are over MAX_PROMPT={max_prompt_tokens} tokens.")
    if len({problem.id for problem in kept}) < len(kept):
        kept = [replace(problem, index=index) for index, problem in enumerate(kept)]
    return kept


def _read(entry: str, purpose: Purpose, model: Model, arithmetic_edition: int) -> list[Problem]:
    if entry == arithmetic.NAME:
        return arithmetic.problems(purpose, arithmetic_edition)
    if entry == "deepscaler":
        folder = data_root() / "deepscaler"
        if not (folder / "heldout.parquet").exists() or not (folder / "train.parquet").exists():
            training_sets.build_deepscaler(folder, training_sets.Screening(model.name))
        return read_problems(str(folder / ("train.parquet" if purpose == "train" else "heldout.parquet")))
    return read_problems(entry) if purpose == "train" else benchmarks.load_one(entry)
