"""Result files: JSON with its summary first and its long list last, so that either can be read in little memory."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ijson

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import Stored, replacing
from tandem_rlvr.runs import upgrade
from tandem_rlvr.runs.folder import CONFIGS

FORMAT_VERSION = 1
LONG_LISTS = {"gens": "n_problems", "per_sample": "n_scored"}  # and where the header gives the length of each
PER_SAMPLE = ("correct", "statuses", "finish_reasons", "texts", "token_ids", "senior_masks", "environment_masks")
PROBLEM_DETAILS = ("source", "index", "question", "reference", "columns", "task")  # what a reward may read
# Token-by-token detail, for the report's transcripts, is kept for about this many samples of a file.
DETAILED_SAMPLES = 4096
OWN_EPISODE = "own_episode"  # follows `phase` in the result of an evaluation that a recipe declared with an episode
Header = dict[str, Any]


def detailed_per_problem(problems: int) -> int:
    return max(1, DETAILED_SAMPLES // problems)


def task_in(gen: Mapping[str, Any]) -> str:
    return gen.get("problem", {}).get("task", "math")


def write_result(path: Path, header: Header, list_name: str, entries: Iterable[dict[str, Any]]) -> None:
    with replacing(path) as temporary, temporary.open("w") as file:
        ordered = dict(sorted(header.items(), key=lambda item: item[0] == "provenance"))  # a reader stops there
        opening = json.dumps({"format_version": FORMAT_VERSION, **ordered}, indent=1, allow_nan=False)
        file.write(f'{opening[:-2]},\n "{list_name}": [')
        for number, entry in enumerate(entries):
            file.write(",\n" if number else "\n")
            file.write(json.dumps(entry, separators=(",", ":"), allow_nan=False))
        file.write("\n]}\n")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise TandemError(f"Result file {path} was not found.")
    try:
        with path.open("rb") as file:
            yield file
    except ijson.JSONError as error:
        cause = str(error).splitlines()[0]
        raise TandemError(f"{path} is not a whole JSON file ({cause}). Restore it, or delete it to redo it.") from error


def read_header(path: Path, *phases: str) -> Header:
    """Return all of a result but its long list. If phases are given, it must be of one of them."""
    header = Stored(path)
    with _opened(path) as file:
        for key, value in ijson.kvitems(file, "", use_float=True, map_type=partial(Stored, path)):
            if key not in LONG_LISTS:
                header[key] = value
            if key == "provenance" and {"format_version", "settings", "sampling"} <= header.keys():
                break  # we write it last
    if header.get("format_version") != FORMAT_VERSION or "settings" not in header:
        raise TandemError(f"{path} is not a result of this program, or is from a newer release.")
    upgrade.result_settings(header["settings"])
    if phases and header["phase"] not in phases:
        raise TandemError(f"{path} is a {header['phase']} result, where {' or '.join(phases)} is needed.")
    return header


def is_of_own_episode(path: Path) -> bool:
    """Say, from its first bytes, whether a file is the result of a recipe's own episode. It may be any file."""
    opening = json.dumps({"format_version": FORMAT_VERSION, "phase": path.stem, OWN_EPISODE: True}, indent=1)[
        :-2
    ].encode()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def read_entries(path: Path, list_name: str) -> Iterator[dict[str, Any]]:
    """Yield all entries in order. A gap raises TandemError, since results are paired entry by entry."""
    header, count, last = read_header(path), 0, (-1, 0)
    with _opened(path) as file:
        for entry in ijson.items(file, f"{list_name}.item", use_float=True, map_type=partial(Stored, path)):
            if not isinstance(entry, dict):
                raise TandemError(f"{path} is damaged: entry {count} of its {list_name!r} is no JSON object.")
            place = (entry["idx"], entry.get("sample_idx", 0))
            if place <= last or (list_name == "gens" and place[0] != count):
                raise TandemError(f"{path} is damaged: problem {last[0] + 1} is missing, or another is out of place.")
            if len({len(entry[name]) for name in PER_SAMPLE if name in entry}) > 1:
                raise TandemError(f"{path} is damaged: problem {place[0]} lacks a part of a sample.")
            count, last = count + 1, place
            yield upgrade.result_entry(entry)
    expected = header.get(LONG_LISTS[list_name], count)
    if not count:
        raise TandemError(f"{path} is damaged: it has no {list_name!r}.")
    if count != expected:
        raise TandemError(f"{path} is damaged: its {list_name!r} has {count} entries, and should have {expected}.")


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Describe each setting that differs. The hash of a model's configuration counts only if both sides know it."""
    keys = [
        key for key in sorted(before.keys() | now.keys()) if CONFIGS not in key or (before.get(key) and now.get(key))
    ]
    return [f"{key} ({before.get(key)} against {now.get(key)})" for key in keys if before.get(key) != now.get(key)]


def require_same_settings(path: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := differences(before, now):
        remedy = "Choose another TAG or --out, or delete it."
        if [change.split()[0] for change in changed] == ["grader"]:
            remedy = "Bring it up to date with: tandem eval regrade"
        raise TandemError(f"{path} was made with other settings: {'; '.join(changed)}. {remedy}")


def is_done(path: Path, settings: dict[str, Any]) -> bool:
    if not path.exists():
        return False
    header = read_header(path)
    require_same_settings(path, header["settings"], settings)
    deque(read_entries(path, "per_sample" if header["phase"] == "legibility" else "gens"), maxlen=0)  # is it whole?
    print(f"{path} is already there, with the same settings.")
    return True
