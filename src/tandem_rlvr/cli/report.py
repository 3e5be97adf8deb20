"""`tandem report`, and the commands that read a run: `show`, `diff` and `plot`."""

import argparse
import difflib
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.registry import registry
from tandem_rlvr.evaluation.flags import count
from tandem_rlvr.evaluation.printing import print_table
from tandem_rlvr.runs.folder import RunFolder


def add_to(subcommands: Any) -> None:
    report = subcommands.add_parser("report", help="compare runs and results on one HTML page")
    report.add_argument("--out", required=True, type=Path, metavar="FILE.html")
    report.add_argument(
        "--baseline", metavar="ARM", help=f"a name or a folder; default: {registry().CONTROL}, else the first"
    )
    report.add_argument("--figures", type=Path, metavar="DIR", help="also save each figure there, as PDF and PNG")
    report.add_argument("--tables", type=Path, metavar="DIR", help="also save the tables, as CSV, JSON and LaTeX")
    report.set_defaults(run=_report)

    plot = subcommands.add_parser("plot", help="draw any logged metrics of some runs")
    plot.add_argument(
        "--metric", action="append", default=[], metavar="KEY", help="repeat it for more; omit it to list"
    )
    plot.add_argument("--out", type=Path, default=Path("plot.png"), metavar="FILE", help=".png, .pdf or .svg")
    plot.set_defaults(run=_plot, baseline=None)
    for parser in (report, plot):
        parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="results, a run, or a folder of those")
        parser.add_argument("--label", action="append", default=[], metavar="ARM=TEXT", help="what to call an arm")
        parser.add_argument("--each-seed", action="store_true", help="do not pool runs that differ only in their seed")

    show = subcommands.add_parser("show", help="read a run's rollouts")
    show.add_argument("folder", type=Path, metavar="RUN")
    show.add_argument("--validation", action="store_true", help="those of validation, and not of training")
    show.add_argument("--step", type=count, help="default: the last, or with --problem all")
    show.add_argument("--problem", metavar="ID", help="its id or its number")
    show.add_argument("--limit", type=count, default=8, help="rollouts to show; 0 for all")
    show.set_defaults(run=_show)

    diff = subcommands.add_parser("diff", help="how the settings of runs differ")
    diff.add_argument("first", type=Path, metavar="RUN")
    diff.add_argument("others", nargs="+", type=Path, metavar="RUN")
    diff.set_defaults(run=_diff)


def _arms(arguments: argparse.Namespace) -> list[Any]:
    from tandem_rlvr.report.arms import Arm, arrange, pooled
    from tandem_rlvr.report.folders import find_result_folders

    found = find_result_folders(arguments.folders)
    arms = [Arm(each.name, [each]) for each in found] if arguments.each_seed else pooled(found)
    labels = {}
    for text in arguments.label:  # a name and a label may each hold "="
        splits = [(text[:at], text[at + 1 :]) for at in range(len(text) - 1) if text[at] == "="]
        if not splits:
            raise TandemError(f"--label {text} must be ARM=TEXT.")
        name, labels[name] = max(splits, key=lambda split: any(arm.answers_to(split[0]) for arm in arms))
    return arrange(arms, arguments.baseline, labels)


def _report(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.report.writing import write_report

    if arguments.out.suffix not in (".html", ".htm"):
        raise TandemError(f"--out {arguments.out} must end in .html.")
    write_report(_arms(arguments), arguments.out, arguments.figures, arguments.tables)


def _plot(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.report import charts, figures

    if arguments.out.suffix not in (".png", ".pdf", ".svg"):
        raise TandemError(f"--out {arguments.out} must end in .png, .pdf or .svg.")
    arms = _arms(arguments)
    logged = charts.training(arms)
    if not logged:
        raise TandemError("None of these folders has a run that logged a step.")
    if not arguments.metric:
        return print_table([[key] for key in sorted(logged)])
    for key in set(arguments.metric) - logged.keys():
        near = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(key, logged, n=1))
        raise TandemError(f"No run logged {key}.{near} Without --metric, all are listed.")
    figures.save([logged[key] for key in arguments.metric], [arm.name for arm in arms], arguments.out)
    print(f"Wrote {arguments.out}")


def _show(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.report.rollouts import show

    show(RunFolder.at(arguments.folder), arguments.validation, arguments.step, arguments.problem, arguments.limit)


def _diff(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.report.differences import differences

    paths = [arguments.first, *arguments.others]
    if found := differences(list(map(RunFolder.at, paths))):
        print_table([["", *map(str, paths)], *([name, *values] for name, values in found.items())])
    else:
        print("These runs have the same settings, models, problems and versions.")
