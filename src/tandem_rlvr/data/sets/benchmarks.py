"""The paper's benchmarks: building them, and loading them or a user's own files by name."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.core.locations import command, data_root
from tandem_rlvr.core.problem import BENCHMARK_COLUMN, Problem
from tandem_rlvr.data.reading import hub
from tandem_rlvr.data.reading.hub import HubUnavailable
from tandem_rlvr.data.reading.parquet import require_rebuildable, write_parquet
from tandem_rlvr.data.reading.reader import (
    AS_PUBLISHED,
    problems_from_rows,
    read_problems,
    read_published,
    read_together,
    set_name,
)
from tandem_rlvr.data.reading.tables import SUFFIXES, read_rows
from tandem_rlvr.data.sets import arithmetic, from_environment, layouts
from tandem_rlvr.tasks.own import OwnTask


@dataclass(frozen=True)
class Part:
    hub_id: str
    other_file_name: str | None = None
    left_out_answers: tuple[str, ...] = ()


OLYMPIAD = Part("Hothan/OlympiadBench:OE_TO_maths_en_COMP:train", "olympiadbench")
PARTS = {
    "aime24": Part("math-ai/aime24:test"),
    "aime25": Part("math-ai/aime25:test"),
    "aime26": Part("MathArena/aime_2026"),
    "amc23": Part("math-ai/amc23:test"),
    "amc24": Part(
        "rawsh/2024_AMC12",
        left_out_answers=("D", r"(0, \frac{1}{2})", r"[\frac{3}{4}, \frac{7}{8}]", r"\frac{\pi}{2} - 2\alpha"),
    ),
    "amc25": Part("sonthenguyen/amc12-2025-non-figure", left_out_answers=("k", "4{:}30")),
    "amc22_23": Part("AI-MO/aimo-validation-amc"),
    "gpqa": Part("Idavidrein/gpqa:gpqa_diamond:train", "gpqa_diamond"),
    "minerva": Part("math-ai/minervamath:test", "minerva_math"),
    "math500": Part("HuggingFaceH4/MATH-500:test"),
    "olympiad": OLYMPIAD,  # only those with a single answer
    "olympiad_all": OLYMPIAD,
    "boardgameqa": Part("tasksource/Boardgame-QA:test"),
    "cruxeval": Part("cruxeval-org/cruxeval:test"),
    "strategyqa": Part("ChilleD/StrategyQA:test"),
    "tablebench": Part("Multilingual-Multimodal-NLP/TableBench:table_bench:TQA_test"),
    "humaneval": Part("openai/openai_humaneval:test"),
    "mbpp": Part("google-research-datasets/mbpp:sanitized:test", "mbpp_sanitized_test"),
}
PAPER_ROWS = {
    "aime24": 30,
    "aime25": 30,
    "aime26": 30,
    "amc23_25": 121,
    "minerva": 272,
    "math500": 500,
    "olympiad": 581,
}
BUILDABLE = (*PAPER_ROWS, "amc23", "amc22_23", "olympiad_all", *layouts.LAYOUTS, "humaneval", "mbpp")
SOURCE_NAMES = (*PARTS, "amc23_25")
AMC_YEARS = ("amc23", "amc24", "amc25")
AIME_YEARS = ("aime24", "aime25", "aime26")
SEVERAL_ANSWERS = "is_multiple_answer"  # a column of OlympiadBench
BUILD_COMMAND = command("python data/build_evals.py", "data evals")
DEFAULT = "aime24_26,amc23_25,minerva,olympiad"


def default_folder() -> Path:
    return data_root() / "eval"


def local_sources(folder: Path) -> dict[str, str]:
    """Return the files in a folder that are named after a benchmark or a part of one, by that name."""
    if not folder.is_dir():
        raise TandemError(f"{folder} is no folder.")
    files = {file.stem: str(file) for file in sorted(folder.iterdir()) if file.suffix in SUFFIXES}
    found = {name: files[part.other_file_name] for name, part in PARTS.items() if part.other_file_name in files}
    found |= {name: files[name] for name in SOURCE_NAMES if name in files}
    if not found:
        raise TandemError(f"No file in {folder} is named after a benchmark ({', '.join(SOURCE_NAMES)}).")
    return found


def names_to_build(asked: str | None, sources: Mapping[str, str]) -> list[str]:
    """Return the benchmarks to build: those asked for, or else those that local files supply, or else the paper's."""
    if asked:
        return asked.replace("aime24_26", ",".join(AIME_YEARS)).split(",")
    supplied = {*sources, *(["amc23_25"] if sources.keys() & {"amc24", "amc25"} else [])}
    return [name for name in BUILDABLE if name in supplied] if sources else list(PAPER_ROWS)


def build(name: str, folder: Path, sources: Mapping[str, str]) -> Path:
    if name not in BUILDABLE:
        raise TandemError(f"Unknown benchmark {name!r}. Choose from: {', '.join(BUILDABLE)}.")
    path = folder / name / "test.parquet"
    require_no_input(path, sources.values())
    require_rebuildable(path, name)
    if _is_whole_olympiad(path) and not (whole := folder / "olympiad_all/test.parquet").exists():
        kept = [replace(problem, source="olympiad_all") for problem in read_published(str(path))]
        write_parquet(whole, kept, ability="MATH")
        note(f"{path} holds all of OlympiadBench, which is now called olympiad_all, and has been copied to {whole}.")
    parts = AMC_YEARS if name == "amc23_25" and name not in sources else (name,)
    found = [problem for part in parts for problem in _read_part(part, sources.get(part))]
    numbered = [replace(problem, source=name, index=i, reference=None, columns={}) for i, problem in enumerate(found)]
    origins = [sources.get(part) or PARTS[part].hub_id for part in parts]
    write_parquet(path, numbered, ability="MATH", hub_commits=hub.commits_read(origins))
    remark = f" The paper has {PAPER_ROWS[name]}." if len(found) != PAPER_ROWS.get(name, len(found)) else ""
    print(f"Wrote {len(found)} problems to {path}.{remark}", file=sys.stderr)
    return path


def _read_part(name: str, source: str | None) -> list[Problem]:
    source = source or PARTS[name].hub_id
    try:
        rows = dict(read_rows(source, AS_PUBLISHED, usual_split="first"))
    except HubUnavailable as error:
        raise error.with_remedy(f"build it from a local copy: {BUILD_COMMAND} --source {name}=FILE") from error
    if name in layouts.LAYOUTS:
        if problems := list(layouts.problems_of(name, source, rows)):
            return problems
        raise TandemError(f"{source} has no problem of {name}'s.")
    if name == "olympiad":
        rows = _with_one_answer(rows, source)
    file = problems_from_rows(source, rows.items(), AS_PUBLISHED)
    for row in file.odd_rows:
        note(f"kept as published: {source}, {row}")
    file.note_remarks()
    if file.empty_answers:
        raise TandemError(f"{source}, {file.empty_answers[0]}: a benchmark problem has no answer.")
    if name not in AMC_YEARS:
        return file.problems
    left_out = {"".join(answer.split()) for answer in PARTS[name].left_out_answers}
    return [
        replace(
            problem,
            subset="_".join([name, *str(rows[problem.place].get("exam", "")).split()[-1:]])
            if name == "amc24"
            else name,
        )
        for problem in file.problems
        if "".join(problem.answer.split()) not in left_out
    ]


def _with_one_answer(rows: dict[str, Any], source: str) -> dict[str, Any]:
    """Return the rows of OlympiadBench that the paper tests on. Its authors' own file has only those, and no mark."""
    if len(rows) > PAPER_ROWS["olympiad"] and not all(SEVERAL_ANSWERS in row for row in rows.values()):
        raise TandemError(
            f"{source} has no column {SEVERAL_ANSWERS}, by which the paper's {PAPER_ROWS['olympiad']} problems are "
            "chosen. Give a copy that has it, or take this one as olympiad_all."
        )
    return {place: row for place, row in rows.items() if str(row.get(SEVERAL_ANSWERS)).lower() not in ("true", "1")}


def _is_whole_olympiad(path: Path) -> bool:
    """Say whether a built file has all of OlympiadBench under the name of the paper's part of it."""
    import pyarrow.parquet as pq

    return path.parent.name == "olympiad" and path.exists() and pq.read_metadata(path).num_rows > PAPER_ROWS["olympiad"]


def _is_built(name: str) -> bool:
    path = default_folder() / name / "test.parquet"
    return path.exists() and not _is_whole_olympiad(path)


def built_names() -> list[str]:
    return sorted(path.parent.name for path in default_folder().glob("*/test.parquet"))


def read_built(names: Iterable[str]) -> list[Problem]:
    """Return the problems of these folders of DATA_ROOT/eval. A benchmark of ours that has gone is built again."""
    return [
        problem
        for name in names
        for problem in (
            load_one(name) if name in BUILDABLE else read_published(str(default_folder() / name / "test.parquet"))
        )
    ]


def build_the_papers() -> None:
    """Build those of the paper's benchmarks that are missing, so that a training set can be compared with them."""
    unbuilt = [name for name in PAPER_ROWS if is_unbuilt(name)]
    for name in unbuilt if hub.is_reachable() else ():
        with suppress(HubUnavailable):
            build(name, default_folder(), {})
    if lacking := [name for name in unbuilt if is_unbuilt(name)]:
        note(
            f"the Hub did not supply {', '.join(lacking)}, so copies of their problems cannot be kept out of training. "
            f"Evaluation will leave those problems out. To build them from local files, see {BUILD_COMMAND} --help."
        )


def entries_of(names: str) -> list[str]:
    return [names] if os.path.isfile(names) else [entry.strip() for entry in names.split(",") if entry.strip()]


def load_sets(
    names: str, drop_odd_rows: bool = False, own_reward: bool = False, task: OwnTask | None = None
) -> list[tuple[str, list[Problem]]]:
    """Return each benchmark in a comma-separated list of names, paths and Hub ids. A missing one is built."""
    entries = entries_of(names)
    labels = [entry if entry in (*BUILDABLE, "aime24_26") else set_name(entry) for entry in entries]
    labels = [
        arithmetic.NAME if entry in arithmetic.SETS else label for entry, label in zip(entries, labels, strict=True)
    ]
    found = read_together(partial(load_one, entry, drop_odd_rows, own_reward, task=task) for entry in entries)
    sets = [part for label, problems in zip(labels, found, strict=True) for part in _by_task(label, problems)]
    labels = [label for label, _ in sets]
    if not sets or len(set(labels)) < len(labels) or {"macro", "by_benchmark"} & set(labels):
        raise TandemError(f"Benchmarks need distinct names other than 'macro' and 'by_benchmark', and have {labels}.")
    return sets


def _by_task(label: str, problems: list[Problem]) -> list[tuple[str, list[Problem]]]:
    """Split a file's problems into benchmarks: one for each bin that a recipe has made, or else one for each task."""
    if all(isinstance(problem.columns.get(BENCHMARK_COLUMN), str) for problem in problems):
        bins = dict.fromkeys(problem.columns[BENCHMARK_COLUMN] for problem in problems)
        return [(name, [each for each in problems if each.columns[BENCHMARK_COLUMN] == name]) for name in bins]
    tasks = dict.fromkeys(problem.task for problem in problems)
    return [(f"{label}_{t}" if len(tasks) > 1 else label, [p for p in problems if p.task == t]) for t in tasks]


def is_unbuilt(entry: str) -> bool:
    """Say whether `load_one` would have to build this benchmark first."""
    names = AIME_YEARS if entry == "aime24_26" else [entry]
    return any(name in BUILDABLE and not _is_built(name) for name in names)


def load(names: str, drop_odd_rows: bool = False) -> list[Problem]:
    return [problem for _, problems in load_sets(names, drop_odd_rows=drop_odd_rows) for problem in problems]


def load_one(
    entry: str,
    drop_odd_rows: bool = False,
    own_reward: bool = False,
    answers_optional: bool = False,
    task: OwnTask | None = None,
) -> list[Problem]:
    """Return the problems of a benchmark's name, a file or a Hub id. With a `task`, all are posed as that task's."""
    if "/" in entry or "." in entry:
        return read_problems(entry, "test", drop_odd_rows, own_reward, answers_optional, task)
    return list(map(task.posed, _named(entry))) if task else _named(entry)


def _named(name: str) -> list[Problem]:
    if name in arithmetic.SETS:
        return arithmetic.problems("heldout", name)
    if name == from_environment.NAME:
        return from_environment.problems("test")
    if name == "aime24_26":
        return [problem for year in AIME_YEARS for problem in _named(year)]
    if name not in BUILDABLE:
        known = ", ".join((arithmetic.NAME, "aime24_26", *BUILDABLE))
        raise TandemError(f"Unknown benchmark {name!r}. Give a problem file, a Hub id, or one of: {known}.")
    path = default_folder() / name / "test.parquet"
    return read_published(str(path if _is_built(name) else build(name, default_folder(), {})))
