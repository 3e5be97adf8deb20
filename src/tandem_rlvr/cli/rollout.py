import argparse
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.generation import EVALUATION_SAMPLING, Sampling
from tandem_rlvr.evaluation.flags import (
    add_odd_rows_flag,
    add_team_arguments,
    add_thinking_flag,
    count,
    drops_odd_rows,
    positive,
    schedule_of,
    thinking_asked,
)


def add_to(subcommands: Any) -> None:
    parser = subcommands.add_parser("rollout", help="have two models write together, and look at the result")
    parser.add_argument("--senior", required=True, metavar="MODEL")
    parser.add_argument("--junior", required=True, metavar="MODEL")
    parser.add_argument("--problems", metavar="FILE", help="a problem file or a benchmark, unless RL_ENV makes its own")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="rollout records, as JSON lines")
    add_odd_rows_flag(parser)
    add_team_arguments(parser)
    add_thinking_flag(parser)
    parser.add_argument("--n", type=positive, default=1, help="rollouts for each problem")
    parser.add_argument("--limit", type=count, default=0, help="the first so many problems; 0 for all")
    parser.add_argument("--temperature", type=float, default=0.6, help="default: training's 0.6")
    parser.add_argument("--max-tokens", type=positive, default=EVALUATION_SAMPLING.max_tokens)
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(run=_run)


def _run(arguments: argparse.Namespace) -> None:
    from tandem_rlvr.core.problem import with_distinct_ids
    from tandem_rlvr.data.sets import from_environment
    from tandem_rlvr.data.sets.benchmarks import load_one
    from tandem_rlvr.evaluation.rollouts import RolloutJob, write_rollouts
    from tandem_rlvr.evaluation.targets import environment_of_run
    from tandem_rlvr.models.model import Model
    from tandem_rlvr.tasks.task import load_task

    environment, task = environment_of_run(None), load_task(read_variable("TASK"))
    if not (source := arguments.problems or (environment and not environment.tools and from_environment.NAME)):
        raise TandemError("Name the problems in --problems. Only an RL_ENV that makes its own needs none.")
    require_no_input(arguments.out, [source, arguments.senior, arguments.junior])
    task = environment.task_beside(task) if environment else task
    problems = load_one(source, drop_odd_rows=drops_odd_rows(arguments), task=task)[: arguments.limit or None]
    job = RolloutJob(
        schedule=schedule_of(arguments, bool(environment)),
        environment=environment,
        sampling=Sampling(arguments.temperature, max_tokens=arguments.max_tokens),
        problems=with_distinct_ids(problems, source),
        senior=Model.find(arguments.senior).with_thinking(bool(thinking_asked(arguments))),
        junior=Model.find(arguments.junior),
        engine=arguments.engine,
        samples=arguments.n,
        seed=arguments.seed,
    )
    write_rollouts(job, arguments.out)
