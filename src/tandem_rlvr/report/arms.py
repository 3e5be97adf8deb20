"""Arms: evaluations pooled over their training seeds, and named."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.evaluation import results
from tandem_rlvr.evaluation.folders import PHASES, WITH_JUNIOR, short_name
from tandem_rlvr.evaluation.sampled import PAIRING
from tandem_rlvr.recipes import CONTROL
from tandem_rlvr.report.evaluations import REFINE, Evaluation, Part


@dataclass(eq=False)
class Arm:
    name: str
    seeds: list[Evaluation]

    @property
    def is_evaluated(self) -> bool:
        return bool(self.seeds[0].headers)

    @property
    def runs(self) -> list[RunFolder]:
        return [seed.run for seed in self.seeds if seed.run]

    def answers_to(self, name: str) -> bool:
        return name == self.name or any(name == s.name or Path(name).resolve() == s.folder for s in self.seeds)


def pooled(evaluations: Sequence[Evaluation]) -> list[Arm]:
    """Runs that differ in their seed alone are one arm. Several steps of one run are never taken for seeds."""
    by_settings: dict[Any, list[Evaluation]] = defaultdict(list)
    for each in evaluations:
        thinking = any(header["settings"].get("thinking") for header in each.headers.values())
        refined = each.headers[REFINE]["settings"] if REFINE in each.headers else {}
        verifier = refined.get("verifier") != refined.get("model") and each.headers[REFINE]["verifier"]
        if verifier and refined["verifier"] and each.run and each.run == RunFolder.that_saved(Path(verifier)):
            verifier = "the run's own save"
        verifier = verifier, refined.get("best_of_n"), refined.get("token_budget")
        by_settings[each.origin.get("arm_sha256") or each, bool(each.headers), thinking, verifier].append(each)
    groups = []
    for alike in by_settings.values():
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


def _differ_in_seed(evaluations: Sequence[Evaluation]) -> bool:
    return len({each.seed for each in evaluations}) == len(evaluations)


def _shared_name(seeds: Sequence[Evaluation]) -> str:
    if len(seeds) == 1:
        return seeds[0].name
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*(seed.name for seed in seeds), strict=False))
    shared = "".join(column[0] for column in columns)
    return re.sub(r"([\W_](seed|s))?[\W_]*\d*$", "", shared) or seeds[0].origin["arm"]


def arrange(arms: list[Arm], baseline: str | None, labels: Mapping[str, str]) -> list[Arm]:
    """Labelled, with the baseline first: the one named, else the first control, else the first."""

    def named(name: str, flag: str, among: Sequence[Arm]) -> Arm:
        for arm in among:
            if arm.answers_to(name) or labels.get(arm.name) == name:
                return arm
        raise TandemError(f"{flag} {name} is none of: {', '.join(arm.name for arm in among)}.")

    evaluated = [arm for arm in arms if arm.is_evaluated]
    first = min(evaluated, key=lambda arm: arm.seeds[0].origin.get("arm") != CONTROL, default=None)
    first = named(baseline, "--baseline", evaluated) if baseline else first
    for arm, label in [(named(name, "--label", arms), label) for name, label in labels.items()]:
        arm.name = label
    if repeated := [name for name, uses in Counter(arm.name for arm in arms).items() if uses > 1]:
        raise TandemError(f"Two arms have the label {repeated[0]}.")
    return sorted(arms, key=lambda arm: arm is not first)


def junior_names(arms: Sequence[Arm]) -> dict[str | None, str]:
    """Each junior's, by its revision, and as short as tells them apart."""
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
            if odd := set(first.files) ^ set(second.files):
                file = (first.files | second.files)[min(odd, key=str)]
                raise TandemError(
                    f"{first.name} and {second.name} are seeds of one arm, but only one has the like of {file}. "
                    "Evaluate the other too, or give --each-seed."
                )
    seeds = [seed for arm in arms for seed in arm.seeds]
    for phase in PHASES:
        having = [(seed, part) for seed in seeds for part in seed.headers if part.phase == phase]
        for one, other in pairwise(having):
            _require_same(one, other, PAIRING)
        for shared in dict.fromkeys(part for _, part in having):
            for one, other in pairwise(pair for pair in having if pair[1] == shared):
                _require_same(one, other, ("schedule", "max_rounds", "crosses", "protocol", "rounds", "prompts"))
        for other in having:
            if not {part for part in other[0].headers if part.phase == phase} & set(having[0][0].headers):
                _require_same(having[0], other, ("junior",))


def _require_same(one: tuple[Evaluation, Part], other: tuple[Evaluation, Part], keys: Sequence[str]) -> None:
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
