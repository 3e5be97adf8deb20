"""The arms of a report. An arm is the results of runs that differ only in their training seed."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.registry import registry
from tandem_rlvr.evaluation.folders import WITH_JUNIOR, short_name
from tandem_rlvr.evaluation.phase import reader_of
from tandem_rlvr.evaluation.sampled import PAIRING
from tandem_rlvr.report.folders import Part, ResultFolder
from tandem_rlvr.runs import results
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.recipe import TAKEOVER


@dataclass(eq=False)
class Arm:
    name: str
    seeds: list[ResultFolder]

    @property
    def is_evaluated(self) -> bool:
        return bool(self.seeds[0].headers)

    @property
    def runs(self) -> list[RunFolder]:
        return [seed.run for seed in self.seeds if seed.run]

    def answers_to(self, name: str) -> bool:
        return name == self.name or any(name == s.name or Path(name).resolve() == s.folder for s in self.seeds)


def pooled(evaluations: Sequence[ResultFolder]) -> list[Arm]:
    """Pool the result folders into arms. Several steps of one run are never taken for seeds."""
    by_settings: dict[Any, list[ResultFolder]] = defaultdict(list)
    for each in evaluations:
        thinking = any(header["settings"].get("thinking") for header in each.headers.values())
        readers = ((reader_of(part.phase), header) for part, header in each.headers.items())
        conditions = frozenset(
            filter(None, (reader and reader.conditions(header, each.run) for reader, header in readers))
        )
        by_settings[each.origin.get("arm_sha256") or each, bool(each.headers), thinking, conditions].append(each)
    groups = []
    for alike in (some for same_settings in by_settings.values() for some in by_files(same_settings)):
        by_step = defaultdict(list)
        for each in alike:
            by_step[None if _differ_in_seed(alike) else each.origin.get("step")].append(each)
        for some in by_step.values():
            groups += [sorted(some, key=lambda s: s.seed or 0)] if _differ_in_seed(some) else [[s] for s in some]
    names = [_shared_name(group) for group in groups]
    uses = Counter(names)
    return [
        Arm(name if uses[name] == 1 or len(group) == 1 else f"{group[0].name} and {len(group) - 1} more", group)
        for name, group in zip(names, groups, strict=True)
    ]


def by_files(folders: Sequence[ResultFolder]) -> list[list[ResultFolder]]:
    """Split the results whose runs had different configuration files or imports.

    A run that recorded none matches any.
    """
    grouped = defaultdict(list)
    for each in folders:
        grouped[each.origin.get("arm_files_sha256")].append(each)
    return list(grouped.values()) if len(grouped.keys() - {None}) > 1 else [list(folders)]


def _differ_in_seed(evaluations: Sequence[ResultFolder]) -> bool:
    return len({each.seed for each in evaluations}) == len(evaluations)


def _shared_name(seeds: Sequence[ResultFolder]) -> str:
    if len(seeds) == 1:
        return seeds[0].name
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*(seed.name for seed in seeds), strict=False))
    shared = "".join(column[0] for column in columns)
    return re.sub(r"([\W_](seed|s))?[\W_]*\d*$", "", shared) or seeds[0].origin["arm"]


def arrange(arms: list[Arm], baseline: str | None, labels: Mapping[str, str]) -> list[Arm]:
    """Label the arms, and put the baseline first.

    That is the arm named, or else the first control, or else the first arm.
    """

    def named(name: str, flag: str, among: Sequence[Arm]) -> Arm:
        for arm in among:
            if arm.answers_to(name) or labels.get(arm.name) == name:
                return arm
        raise TandemError(f"{flag} {name} is none of: {', '.join(arm.name for arm in among)}.")

    evaluated = [arm for arm in arms if arm.is_evaluated]
    first = min(evaluated, key=lambda arm: arm.seeds[0].origin.get("arm") != registry().CONTROL, default=None)
    first = named(baseline, "--baseline", evaluated) if baseline else first
    for arm, label in [(named(name, "--label", arms), label) for name, label in labels.items()]:
        arm.name = label
    if repeated := [name for name, uses in Counter(arm.name for arm in arms).items() if uses > 1]:
        raise TandemError(f"Two arms have the label {repeated[0]}.")
    return sorted(arms, key=lambda arm: arm is not first)


def junior_names(arms: Sequence[Arm]) -> dict[str | None, str]:
    """Return each junior's name by its revision. The names are as short as still tells them apart."""
    full: dict[str | None, str] = {}
    for arm in arms:
        for part, header in arm.seeds[0].headers.items():
            if part.phase in WITH_JUNIOR:
                full.setdefault(part.junior, header.get("junior", "junior"))
    for shorten in (short_name, lambda name: "/".join(Path(name).parts[-3:]), str):
        if len(set(map(shorten, full.values()))) == len(full):
            return {revision: shorten(name) for revision, name in full.items()}
    return {revision: f"{short_name(name)}@{str(revision)[-8:]}" for revision, name in full.items()}


def require_pairable(arms: Sequence[Arm]) -> None:
    for arm in arms:
        for first, second in pairwise(arm.seeds):
            odd = set(first.files) ^ set(second.files)
            # Takeover is a default that earlier results lack, so it does not hold up a report on them.
            if odd and {part.phase for part in odd} == {TAKEOVER}:
                note(f"only some seeds of {arm.name} have takeover, so that arm is shown without it.")
            elif odd:
                file = (first.files | second.files)[min(odd, key=str)]
                raise TandemError(
                    f"{first.name} and {second.name} are seeds of one arm, but only one has the like of {file}. "
                    "Evaluate the other too, or give --each-seed."
                )
    seeds = [seed for arm in arms for seed in arm.seeds]
    for phase in dict.fromkeys(part.phase for seed in seeds for part in seed.headers):
        own_keys = reader.paired_settings if (reader := reader_of(phase)) else ()
        having = [(seed, part) for seed in seeds for part in seed.headers if part.phase == phase]
        for one, other in pairwise(having):
            _require_same(one, other, PAIRING)
        for shared in dict.fromkeys(part for _, part in having):
            for one, other in pairwise(pair for pair in having if pair[1] == shared):
                _require_same(one, other, ("schedule", "max_rounds", "crosses", *own_keys))
        for other in having:
            if not {part for part in other[0].headers if part.phase == phase} & set(having[0][0].headers):
                _require_same(having[0], other, ("junior",))


def _require_same(one: tuple[ResultFolder, Part], other: tuple[ResultFolder, Part], keys: Sequence[str]) -> None:
    pair = ({key: each.headers[part]["settings"].get(key) for key in keys} for each, part in (one, other))
    if changed := results.differences(*pair):
        remedy = "Evaluate both on the same problems with the same sampling."
        if any(each.headers[part].get("overlap") for each, part in (one, other)):
            remedy += " If a run has seen some of them, name it in UNSEEN_BY for both."
        if [change.split()[0] for change in changed] == ["grader"]:
            remedy = "Bring both up to date with: tandem eval regrade"
        raise TandemError(
            f"The {one[1].phase} results of {one[0].name} and {other[0].name} cannot be paired. They differ in: "
            f"{'; '.join(changed)}. {remedy}"
        )
