"""The report as one HTML file."""

import base64
import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from tandem_rlvr.core import statistics
from tandem_rlvr.core.files import replacing
from tandem_rlvr.report import charts, overview, tables
from tandem_rlvr.report.arms import Arm
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.differences import differences
from tandem_rlvr.report.rollouts import RunReader
from tandem_rlvr.runs.folder import RunFolder

ASSETS = Path(__file__).parent / "assets"
SCRIPTS = ("state.js", "tables.js", "charts.js", "passages.js", "transcripts.js")
MOST_BASELINES = 16  # Each one that the reader can choose costs a comparison with every other arm.
ROLLOUT_BYTES, ROLLOUT_STEPS = 6 << 20, 4  # of training and validation: for all runs, and the steps of each


def write_page(arms: Sequence[Arm], comparison: Comparison, juniors: Mapping[str | None, str], out: Path) -> None:
    seeds = [seed for arm in arms for seed in arm.seeds]
    trained = [arm for arm in arms if arm.runs]
    transcripts = list(_transcripts(arms, juniors))
    by_baseline = {arm: comparison.against(arm) for arm in _baselines(comparison)}
    places = {key: place for place, key in enumerate(key for key in comparison.cells if not key[1].by_round)}
    data = {
        "arms": [arm.name for arm in arms],
        "colours": charts.COLOURS,
        "x_axes": charts.X_AXES,
        "benchmarks": {
            name: {
                "pass_at_k": list(map(asdict, charts.pass_at_k(comparison, arms, name))),
                "rounds": list(map(asdict, charts.by_round(comparison, arms, name))),
                "legibility": list(map(asdict, charts.legibility(comparison, arms, name))),
            }
            for name in charts.benchmarks_shown(comparison)
        },
        "baselines": {arm.name: _against_baseline(each, arms, places) for arm, each in by_baseline.items()},
        "metrics": {key: vars(chart) for key, chart in sorted(charts.training(arms, charts.MOST_POINTS).items())},
        "usual_metrics": list(charts.TRAINING_CURVES),
        "transcripts": transcripts,
    }
    script = "\n".join((ASSETS / name).read_text() for name in SCRIPTS)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = templates.get_template("report.html").render(
        arms=arms,
        comparison=comparison,
        facts=overview.facts(arms, juniors),
        warnings=list(overview.warnings(comparison.arms, juniors)),
        warnings_of_use=overview.warnings_of_readers(comparison.arms, juniors, of_some_problems=True),
        baselines=list(by_baseline),
        places=places,
        use_of_reasoning=tables.use_of_reasoning(comparison),
        by_fraction=tables.by_fraction(comparison),
        summary=tables.summary(comparison),
        by_junior=tables.by_junior(comparison),
        by_benchmark=tables.by_benchmark(
            comparison, [m for m in comparison.measures if not (m.by_round or m.by_fraction)]
        ),
        benchmarks=charts.benchmarks_shown(comparison),
        has_legibility=any(seed.cross_entropy for seed in seeds),
        has_pass_at_k=any(seed.tallies for seed in seeds),
        has_chains=any(measure.by_round for measure in comparison.measures),
        has_steps=any(each.get("steps") for each in transcripts),
        has_environment=any("2" in (each.get("authors") or "") for each in transcripts),
        has_cuts=any(each.get("cuts") for each in transcripts),
        kinds_of_rollouts=sorted({each["phase"] for each in transcripts if "step" in each}),
        metrics=list(data["metrics"]),
        trained=trained,
        differences=differences([arm.runs[0] for arm in trained]),
        # With no "<" left in it, model text cannot end the element that holds it.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        kept=sum(len(some) for seed in seeds for some in seed.transcripts.values()),
        sampled=sum(tally.samples for seed in seeds for tallies in seed.tallies.values() for tally in tallies)
        + sum(each.counts["samples"] for seed in seeds for problems in seed.counts.values() for each in problems),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        interval_method=statistics.METHOD,
    )
    with replacing(out) as temporary:
        temporary.write_text(html, encoding="utf-8")


def _baselines(comparison: Comparison) -> list[Arm]:
    """Return the arms that the reader can take as the baseline. Of many, they are the best by the first measure."""

    def score(arm: Arm) -> float:
        cell = comparison.headlines and comparison.cell(arm, comparison.headlines[0])
        return cell.estimate[0] if cell else -math.inf

    best = sorted(comparison.arms[1:], key=score, reverse=True)[: MOST_BASELINES - 1]
    return [arm for arm in comparison.arms if arm is comparison.arms[0] or arm in best]


def _against_baseline(comparison: Comparison, arms: Sequence[Arm], places: Mapping[Any, int]) -> dict[str, Any]:
    """Return all that the page shows of the differences from one baseline. `places` numbers the tables' cells."""
    return {
        "differences": {
            places[key]: [c.difference_text, c.verdict] for key, c in comparison.cells.items() if c.verdict
        },
        "conclusions": list(map(comparison.conclusion, comparison.arms[1:])),
        "fractions": {
            name: list(map(asdict, charts.by_fraction(comparison, arms, name)))
            for name in charts.benchmarks_shown(comparison)
        },
    }


def _transcripts(arms: Sequence[Arm], juniors: Mapping[str | None, str]) -> Iterator[dict[str, Any]]:
    runs = sum(len(arm.runs) for arm in arms)
    for arm in arms:
        for seed in arm.seeds:
            place = {"arm": arm.name, "seed": seed.seed}
            for part, some in seed.transcripts.items():
                for each in some:
                    readings = [one | {"junior": juniors[one["junior"]]} for one in each.get("readings", ())]
                    junior = part.junior and juniors[part.junior]
                    yield each | place | {"phase": part.phase, "junior": junior, "readings": readings}
            yield from (each | place for each in (_rollouts(seed.run, ROLLOUT_BYTES // runs) if seed.run else ()))


def _rollouts(run: RunFolder, budget_bytes: int) -> Iterator[dict[str, Any]]:
    """Yield the first rollouts of a few steps, which are spread evenly from the run's first step to its last."""
    for reader in (RunReader(run, validation=False), RunReader(run, validation=True)):
        places = (round(n * (len(reader.steps) - 1) / (ROLLOUT_STEPS - 1)) for n in range(ROLLOUT_STEPS))
        steps = sorted({reader.steps[place] for place in places}) if reader.steps else []
        for step in steps:
            room, samples = budget_bytes // 2 // len(steps), Counter[str]()
            for record in reader.records(step):
                transcript = reader.transcript(record, step) | {"sample": samples[record["problem_id"]]}
                samples[record["problem_id"]] += 1
                yield transcript
                if (room := room - len(json.dumps(transcript))) < 0:
                    break
