"""`tandem report`: the page, its tables and figures as files, and its short form for the terminal."""

from collections.abc import Sequence
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.evaluation.printing import print_table
from tandem_rlvr.report import charts, exports, overview, owned_files
from tandem_rlvr.report.arms import Arm, junior_names, require_pairable
from tandem_rlvr.report.comparison import Comparison
from tandem_rlvr.report.measures import measures
from tandem_rlvr.report.page import write_page

TRANSCRIPT_BYTES = 16 << 20


def write_report(arms: Sequence[Arm], out: Path, figures: Path | None, tables: Path | None) -> Comparison:
    """Write the page, and any tables and figures that are asked for. The first arm is the baseline."""
    evaluated = [arm for arm in arms if arm.is_evaluated]
    if tables and not evaluated:
        raise TandemError("These runs have not been evaluated, so there are no tables to write.")
    require_pairable(evaluated)
    seeds, juniors = [seed for arm in evaluated for seed in arm.seeds], junior_names(evaluated)
    for seed in seeds:
        seed.load_samples(TRANSCRIPT_BYTES // len(seeds))
    comparison = Comparison(evaluated, measures(seeds, juniors))
    if tables:
        exports.write_tables(comparison, tables)
    write_page(arms, comparison, juniors, out)
    if figures:
        _save_figures(arms, comparison, figures)
    _print_summary(comparison)
    for warning in (*overview.warnings(evaluated, juniors), *overview.warnings_of_readers(evaluated, juniors, True)):
        print(f"warning: {printable(warning)}")
    beside = (f", {name} in {folder}" for name, folder in (("tables", tables), ("figures", figures)) if folder)
    print(f"Wrote {out}{''.join(beside)}")
    return comparison


def _save_figures(arms: Sequence[Arm], comparison: Comparison, folder: Path) -> None:
    from tandem_rlvr.report.figures import save_all  # matplotlib is slow to import

    found = {
        f"{title} {name}": make(comparison, arms, name)
        for title, make in (
            ("pass at k", charts.pass_at_k),
            ("legibility", charts.legibility),
            ("reasoning", charts.by_fraction),
            ("rounds", charts.by_round),
        )
        for name in charts.benchmarks_shown(comparison)
    }
    logged = charts.training(arms)
    found["training"] = [logged[key] for key in charts.TRAINING_CURVES if key in logged]
    owned_files.remove_figures(folder)
    save_all({title: some for title, some in found.items() if some}, [arm.name for arm in arms], folder)


def _print_summary(comparison: Comparison) -> None:
    for position, arm in enumerate(comparison.arms):
        seeds = f" ({len(arm.seeds)} seeds)" if len(arm.seeds) > 1 else ""
        against = f", and its paired difference from {comparison.arms[0].name}" if position else ""
        print(printable(f"{arm.name}{seeds}{against}"))
        cells = filter(None, (comparison.cell(arm, measure) for measure in comparison.headlines))
        print_table(
            [[comparison.title(c.measure), c.value_text, c.seeds_text, c.difference_text, c.verdict] for c in cells]
        )
