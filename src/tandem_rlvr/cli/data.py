import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.evaluation.flags import add_odd_rows_flag, count, drops_odd_rows, positive

if TYPE_CHECKING:
    from tandem_rlvr.data.sets.training_sets import Screening


def add_to(subcommands: Any) -> None:
    kinds = subcommands.add_parser("data", help="convert and build problem sets").add_subparsers(required=True)

    convert = kinds.add_parser("convert", help="write a file of problems in verl's schema")
    convert.add_argument("file", metavar="FILE", help="parquet, JSONL, JSON, CSV, TSV, xlsx or a Hub id")
    convert.add_argument("--out", required=True, type=Path, metavar="FILE.parquet")
    convert.add_argument("--problem-column", metavar="NAME", help="or a path into a column, such as task.turns.0")
    convert.add_argument("--answer-column", metavar="NAME", help="or a path into a column, such as info.gold")
    convert.add_argument("--sheet", metavar="NAME", help="of a workbook with several")
    convert.add_argument("--encoding", metavar="NAME", help="of a text file, if it is not found")
    convert.add_argument("--name", help="the data_source to write; by default the file's name")
    convert.add_argument("--own-reward", action="store_true", help="leave chats and golds as your REWARD expects them")
    _add_screening(convert)
    convert.set_defaults(run=_convert)

    deepscaler = kinds.add_parser("deepscaler", help="build the paper's training set")
    deepscaler.add_argument("--source", metavar="FILE", help="a local copy, in place of the Hub's")
    deepscaler.add_argument("--out-dir", type=Path, help="default: DATA_ROOT/deepscaler")
    deepscaler.add_argument("--heldout-n", type=positive, default=1000)
    deepscaler.add_argument("--seed", type=count, default=0)
    deepscaler.add_argument("--expect-rows", type=count, help="with an answer; default 40309 from the Hub, 0 for any")
    deepscaler.add_argument(
        "--group-repeats", action="store_true", help="drop copies of held-out rows, even if others stay"
    )
    _add_screening(deepscaler)
    deepscaler.set_defaults(run=_deepscaler)

    evals = kinds.add_parser("evals", help="build the paper's benchmarks")
    evals.add_argument("--benchmarks", metavar="NAME,...", help="default: those with a local source, else all")
    evals.add_argument("--source", action="append", default=[], metavar="NAME=FILE", help="a local copy")
    evals.add_argument("--source-dir", type=Path, help="a folder of local copies, named after the benchmarks")
    evals.add_argument("--out-dir", type=Path, help="default: DATA_ROOT/eval")
    evals.set_defaults(run=_evals)


def _add_screening(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="whose tokenizer measures prompts; default: this hardware's base model")
    parser.add_argument("--max-prompt", type=positive, default=1024, metavar="TOKENS")
    parser.add_argument("--benchmarks", metavar="NAME_OR_FILE,...", help="to look for near-duplicates in")
    parser.add_argument("--drop-conflicts", action="store_true", help="drop repeats whose answers disagree")
    parser.add_argument("--drop-overlong", action="store_true", help="drop prompts over --max-prompt")
    parser.add_argument("--drop-near-duplicates", action="store_true", help="drop near-duplicates of benchmarks")
    parser.add_argument("--drop-failing", action="store_true", help="drop code problems whose reference fails")
    parser.add_argument("--keep-overlap", action="store_true", help="keep copies of test problems; also KEEP_OVERLAP=1")
    add_odd_rows_flag(parser)


def _screening(arguments: argparse.Namespace) -> "Screening":
    from tandem_rlvr.data.sets.training_sets import Screening
    from tandem_rlvr.models.model import base_model

    drops = arguments.drop_conflicts, arguments.drop_overlong, arguments.drop_near_duplicates, drops_odd_rows(arguments)
    others = arguments.drop_failing, arguments.keep_overlap or read_variable("KEEP_OVERLAP", False)
    return Screening(arguments.model or base_model(), arguments.max_prompt, arguments.benchmarks, *drops, *others)


def _convert(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.core.problem import with_distinct_ids
    from tandem_rlvr.data.reading.columns import ReadOptions
    from tandem_rlvr.data.reading.parquet import write_parquet
    from tandem_rlvr.data.reading.reader import read_problem_file
    from tandem_rlvr.data.sets.training_sets import screen

    if arguments.out.suffix != ".parquet":
        raise TandemError(f"--out {arguments.out} must end in .parquet.")
    screening = _screening(arguments)
    require_no_input(arguments.out, [arguments.file, *screening.benchmark_files])
    options = ReadOptions(arguments.problem_column, arguments.answer_column, arguments.sheet, arguments.encoding)
    options = replace(
        options, odd_rows="drop" if drops_odd_rows(arguments) else "refuse", own_reward=arguments.own_reward
    )
    problems = screen(read_problem_file(arguments.file, options), screening)
    named = [replace(problem, source=arguments.name or problem.source) for problem in problems]
    write_parquet(arguments.out, with_distinct_ids(named, arguments.file))
    print(f"Wrote {len(problems):,} problems to {arguments.out}")


def _deepscaler(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.data.sets.training_sets import build_deepscaler

    build_deepscaler(
        arguments.out_dir or data_root() / "deepscaler",
        _screening(arguments),
        source=arguments.source,
        heldout_n=arguments.heldout_n,
        seed=arguments.seed,
        expect_rows=arguments.expect_rows,
        group_repeats=arguments.group_repeats,
    )


def _evals(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.data.sets import benchmarks

    sources = benchmarks.local_sources(arguments.source_dir) if arguments.source_dir else {}
    for entry in arguments.source:
        name, _, file = entry.partition("=")
        if not file or name not in benchmarks.SOURCE_NAMES:
            raise TandemError(
                f"--source {entry} must be NAME=FILE, with NAME among {', '.join(benchmarks.SOURCE_NAMES)}."
            )
        sources[name] = file
    for name in benchmarks.names_to_build(arguments.benchmarks, sources):
        benchmarks.build(name, arguments.out_dir or benchmarks.default_folder(), sources)
