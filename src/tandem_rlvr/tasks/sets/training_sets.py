"""Building a training set: read, report its faults, drop those asked for, split and write."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.core.locations import command, data_root
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.models.model import Model
from tandem_rlvr.tasks.reading.hub import HubUnavailable
from tandem_rlvr.tasks.reading.parquet import require_rebuildable, write_parquet
from tandem_rlvr.tasks.reading.reader import (
    AS_PUBLISHED,
    SHOWN_ROWS,
    ProblemFile,
    problems_from_rows,
    read_problem_file,
)
from tandem_rlvr.tasks.reading.tables import hub_rows
from tandem_rlvr.tasks.reading.text_files import Row
from tandem_rlvr.tasks.sets import audit, benchmarks

DEEPSCALER = "agentica-org/DeepScaleR-Preview-Dataset"
DEEPSCALER_ROWS = 40_309
ON_HUB = {"math_train": "DigitalLearningGmbH/MATH-lighteval:train", "dapo": "open-r1/DAPO-Math-17k-Processed:train"}
ON_HUB |= {"eurus": "PRIME-RL/Eurus-2-RL-Data:train"}
EURUS_INSTRUCTION = "Present the answer in LaTex format:"


@dataclass(frozen=True)
class Screening:
    model: str  # whose tokenizer measures the prompts
    max_prompt_tokens: int = 1024
    benchmarks: str | None = None  # by default, those that are already built
    drop_conflicts: bool = False
    drop_overlong: bool = False
    drop_near_duplicates: bool = False
    drop_odd_rows: bool = False  # of a user's own benchmark files
    drop_failing: bool = False

    @property
    def benchmark_files(self) -> list[str]:
        return benchmarks.entries_of(self.benchmarks or "")


def screen(file: ProblemFile, screening: Screening) -> list[Problem]:
    """Print each fault with its place in the file, and return the problems that stay."""
    problems = file.problems
    dropped: set[int] = set()

    def report(title: str, findings: list[audit.Finding], drop: bool, flag: str) -> None:
        _print_findings(title, [finding.message for finding in findings], "dropped" if drop else f"kept; see {flag}")
        dropped.update(position for finding in findings if drop for position in finding.positions)

    print(f"{file.name}: {len(problems):,} problems")
    _print_findings("Empty answers", file.empty_answers, "dropped")
    _print_findings("Odd rows", file.odd_rows, "kept, as the paper keeps them" if file.keeps_odd_rows else "dropped")
    for remark, places in file.remarks.items():
        title, _, fate = remark.removesuffix(")").rpartition(" (")
        _print_findings(title, places, fate)
    report("Repeats with conflicting answers", audit.conflicts(problems), screening.drop_conflicts, "--drop-conflicts")
    for reason, places in file.unfit.items():
        _print_findings(f"Problems that tests cannot judge, for {reason}", places, "dropped")
    if of_code := [problem for problem in problems if problem.task == "code"]:
        report(
            "Failing reference solutions", audit.failing_references(problems), screening.drop_failing, "--drop-failing"
        )
        _print_findings(
            "No reference solution", [each.place for each in of_code if not each.reference], "kept, unchecked"
        )
    title = f"Prompts over {screening.max_prompt_tokens} tokens"
    try:
        found = audit.overlong(problems, lambda: Model.find(screening.model), screening.max_prompt_tokens)
        report(title, found, screening.drop_overlong, "--drop-overlong")
    except TandemError as error:
        if screening.drop_overlong:
            raise
        print(f"{title}: not checked. {error}")
    tests = (
        benchmarks.load(screening.benchmarks, screening.drop_odd_rows)
        if screening.benchmarks
        else benchmarks.already_built()
    )
    title = "Near-duplicates of benchmark problems"
    if tests:
        found = audit.near_duplicates(problems, tests)
        report(title, found, screening.drop_near_duplicates, "--drop-near-duplicates")
    elif screening.drop_near_duplicates:
        raise TandemError("--drop-near-duplicates has no benchmarks to compare with. Give --benchmarks.")
    else:
        print(f"{title}: not checked, as none is built. Run {benchmarks.BUILD_COMMAND}, or give --benchmarks.")
    if len(dropped) == len(problems):
        raise TandemError(f"Every problem of {file.name} was dropped.")
    return [problem for position, problem in enumerate(problems) if position not in dropped]


def _print_findings(title: str, messages: list[str], fate: str) -> None:
    print(f"{title}: {len(messages)} ({fate})" if messages else f"{title}: none")
    for message in messages[:SHOWN_ROWS]:
        print(f"  {' '.join(printable(message).splitlines())}")
    if len(messages) > SHOWN_ROWS:
        print(f"  and {len(messages) - SHOWN_ROWS} more")


def split(
    problems: list[Problem], heldout_n: int, seed: int, group_repeats: bool
) -> tuple[list[Problem], list[Problem]]:
    """The paper's split. With `group_repeats`, a held-out problem's other copies leave the training set."""
    import pandas as pd

    if not 0 < heldout_n < len(problems):
        raise TandemError(f"Cannot hold out {heldout_n} of {len(problems)} problems. Set --heldout-n.")
    heldout = pd.DataFrame(index=range(len(problems))).sample(n=heldout_n, random_state=seed).index.tolist()
    removed = set(heldout)
    straddling = [
        p for group in audit.repeats(problems) if removed.intersection(group) for p in group if p not in removed
    ]
    fate = "dropped from training" if group_repeats else "kept; see --group-repeats"
    _print_findings("Training copies of held-out problems", [problems[p].place for p in straddling], fate)
    removed.update(straddling if group_repeats else ())
    return [problem for p, problem in enumerate(problems) if p not in removed], [problems[p] for p in heldout]


def build_deepscaler(
    folder: Path,
    screening: Screening,
    source: str | None = None,
    heldout_n: int = 1000,
    seed: int = 0,
    expect_rows: int | None = None,
    group_repeats: bool = False,
) -> None:
    for path in (folder / "train.parquet", folder / "heldout.parquet"):
        require_no_input(path, [source, *screening.benchmark_files])
        require_rebuildable(path, "deepscaler")
    try:
        file = read_problem_file(source or DEEPSCALER, AS_PUBLISHED)
    except HubUnavailable as error:
        build = command("python data/build_deepscaler.py", "data deepscaler")
        raise error.with_remedy(f"build it from a local copy: {build} --source FILE") from error
    if expect_rows is None and source is None:
        expect_rows = DEEPSCALER_ROWS
    if expect_rows and len(file.problems) != expect_rows:
        raise TandemError(f"{file.name} has {len(file.problems)} answered rows, not {expect_rows}. See --expect-rows.")
    file.problems = [replace(problem, source="deepscaler", index=i) for i, problem in enumerate(file.problems)]
    train, heldout = split(screen(file, screening), heldout_n, seed, group_repeats)
    # With the old held-out file gone first, an interruption cannot leave two halves of different splits.
    (folder / "heldout.parquet").unlink(missing_ok=True)
    for name, problems in (("train", train), ("heldout", heldout)):
        write_parquet(folder / f"{name}.parquet", problems)
        print(f"Wrote {len(problems):,} problems to {folder / f'{name}.parquet'}")


def built_file(name: str) -> Path:
    return data_root() / name / "train.parquet"


def local_copy(name: str) -> Path:
    """Of a set on the Hub. It is built on first use."""
    if not built_file(name).exists():
        build_from_hub(name)
    return built_file(name)


def _eurus_maths() -> Iterator[Row]:
    """Without its system prompt and its own instruction."""
    for place, row in hub_rows(ON_HUB["eurus"], "train", only=("ability", "math")):
        question = row["prompt"][-1]["content"].rsplit(EURUS_INSTRUCTION, 1)[0].strip()
        yield place, {"problem": question, "answer": row["reward_model"]["ground_truth"]}


def build_from_hub(name: str) -> None:
    """All of it. The few problems of MATH whose solution boxes nothing have no answer."""
    try:
        rows = _eurus_maths() if name == "eurus" else hub_rows(ON_HUB[name], "train")
        file = problems_from_rows(ON_HUB[name], rows, replace(AS_PUBLISHED, answers_optional=True))
    except HubUnavailable as error:
        raise error.with_remedy("give a local copy of it as TRAIN_FILES") from error
    problems = [replace(each, source=name, index=index) for index, each in enumerate(file.problems)]
    write_parquet(built_file(name), problems)
