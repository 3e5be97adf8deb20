"""What a reader must know before the figures: what was evaluated, and what to be wary of."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap

from tandem_rlvr.evaluation.folders import short_name
from tandem_rlvr.evaluation.phase import reader_of
from tandem_rlvr.evaluation.scores import authorship, nearly_solo
from tandem_rlvr.report import budgets
from tandem_rlvr.report.arms import Arm


def facts(arms: Sequence[Arm], juniors: Mapping[str | None, str]) -> dict[str, list[str]]:
    seeds = [seed for arm in arms for seed in arm.seeds]
    names = defaultdict(list)
    for arm in arms:
        names[_model(arm)].append(arm.name)
    models = [f"{', '.join(some)}: {model}" for model, some in names.items()]
    found = defaultdict(list, {"Models": models, "Juniors": []})
    for seed in seeds:
        for part, counts in seed.counts.items():
            reader = reader_of(part.phase)
            for title, lines in reader.facts(seed.headers[part], seed.name, counts).items() if reader else ():
                found[title] += lines
        for part, tallies in seed.tallies.items():
            settings = seed.headers[part]["settings"]
            sizes = Counter(tally.benchmark for tally in tallies)
            found["Problems x samples"] += [f"{name}: {size:,} x {tallies[0].samples}" for name, size in sizes.items()]
            if part.phase == "handoff":
                schedule = settings.get("schedule") or {}
                how = [
                    f"turns by {schedule['name']}" if schedule else "",
                    f"{schedule['first_writer']} first" if "first_writer" in schedule else "",
                    "text crosses the handoffs" if settings.get("crosses") == "text" else "",
                ]
                found["Juniors"].append(", ".join(filter(None, [juniors[part.junior], *how])))
    found["Juniors"] = found["Juniors"] or list(juniors.values())
    return {title: list(dict.fromkeys(lines)) for title, lines in found.items() if lines}


def _model(arm: Arm) -> str:
    first = arm.seeds[0]
    header = next(iter(first.headers.values()), {})
    thinking = ", thinking" if header and header["settings"].get("thinking") else ""
    if not first.origin.get("arm"):
        return str(header.get("model") or header.get("senior")) + thinking
    start = f" from {short_name(first.run.description()['models']['senior']['name'])}" if first.run else ""
    steps, seeds = (
        ", ".join(dict.fromkeys(str(seed.origin[key]) for seed in arm.seeds if seed.origin.get(key) is not None))
        for key in ("step", "training_seed")
    )
    return f"{first.origin['arm']}{start}{steps and f'; step {steps}'}{seeds and f'; seed {seeds}'}{thinking}"


def warnings_of_readers(arms: Sequence[Arm], juniors: Mapping[str | None, str], of_some_problems: bool) -> list[str]:
    """Return the warnings of the results that have their own readers, each once with the arms that it holds for."""
    alike: dict[tuple[str, str], Counter[Arm]] = defaultdict(Counter)
    results = [(arm, seed, part) for arm in arms for seed in arm.seeds for part in seed.counts]
    for arm, seed, part in results:
        if (reader := reader_of(part.phase)) and reader.scores_some_problems == of_some_problems:
            what = part.phase + (f" with {juniors[part.junior]}" if part.junior and len(juniors) > 1 else "")
            for warning in reader.warnings(seed.headers[part]):
                alike[what, warning][arm] += 1

    def named(arm: Arm, seeds: int) -> str:
        return arm.name if seeds == len(arm.seeds) else f"{arm.name} on {seeds} of {len(arm.seeds)} seeds"

    return [f"{'; '.join(starmap(named, some.items()))}, {what}: {text}" for (what, text), some in alike.items()]


def warnings(arms: Sequence[Arm], juniors: Mapping[str | None, str]) -> Iterator[str]:
    """Yield the warnings about the arms' budgets, and about the measures that every problem has."""
    yield from budgets.differences(arms)
    yield from warnings_of_readers(arms, juniors, of_some_problems=False)
    for arm in arms:
        for part in arm.seeds[0].tallies:
            where = arm.name + (f" with {juniors[part.junior]}" if part.phase == "handoff" and len(juniors) > 1 else "")
            timeouts, errors = (
                sum(s.headers[part][f"grader_{kind}"] for s in arm.seeds) for kind in ("timeouts", "errors")
            )
            if timeouts or errors:
                yield f"{where}, {part.phase}: {timeouts} grader timeout(s) and {errors} error(s) scored 0."
            overlap = arm.seeds[0].headers[part].get("overlap") or {"by_benchmark": {}}
            for name, count in overlap["by_benchmark"].items() if part.phase == "solo" else ():
                if count["seen"]:
                    fate = (
                        "were seen by a run, and are left out"
                        if overlap["left_out"]
                        else "were seen by a run, and are scored"
                    )
                    yield f"{where}: {count['seen']} of the {count['of']} problems of {name} {fate}."
            if part.phase == "handoff":
                parts = authorship([tally for seed in arm.seeds for tally in seed.tallies[part]])
                yield from (f"{where}: {warning}" for warning in nearly_solo(parts))
