"""Building a training set: reading it, reporting its faults, dropping those asked for, splitting it and writing it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import require_no_input
from tandem_rlvr.core.locations import command, data_root
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.data.reading import hub
from tandem_rlvr.data.reading.hub import HubUnavailable
from tandem_rlvr.data.reading.parquet import require_rebuildable, write_parquet
from tandem_rlvr.data.reading.reader import (
    AS_PUBLISHED,
    SHOWN_ROWS,
    ProblemFile,
    problems_from_rows,
    read_problem_file,
    read_published,
)
from tandem_rlvr.data.reading.tables import hub_rows
from tandem_rlvr.data.reading.text_files import FileRow
from tandem_rlvr.data.sets import audit, benchmarks
from tandem_rlvr.data.sets.copies import copies
from tandem_rlvr.models.model import Model

DEEPSCALER = "agentica-org/DeepScaleR-Preview-Dataset"
DEEPSCALER_ROWS = 40_309
COPIES_FILE = "copies.parquet"  # beside train.parquet: its rows that are copies of test problems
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
    keep_overlap: bool = False  # else true copies of benchmark problems are dropped

    @cached_property
    def tests(self) -> list[Problem]:
        """The benchmark problems with which the training set is compared."""
        if self.benchmarks:
            return benchmarks.load(self.benchmarks, self.drop_odd_rows)
        return benchmarks.read_built(benchmarks.built_names())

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
        _print_findings(f"Problems {reason}", places, "dropped")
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
    tests = screening.tests
    title = "Near-duplicates of benchmark problems"
    if tests:
        if not screening.keep_overlap:
            report("Copies of benchmark problems", _as_findings(problems, copies(problems, tests)), True, "")
        found = audit.near_duplicates(problems, tests)
        found = [finding for finding in found if finding.positions[0] not in dropped]
        report(title, found, screening.drop_near_duplicates, "--drop-near-duplicates")
    elif screening.drop_near_duplicates:
        raise TandemError("--drop-near-duplicates has no benchmarks to compare with. Give --benchmarks.")
    else:
        print(f"{title}: not checked, as none is built. Run {benchmarks.BUILD_COMMAND}, or give --benchmarks.")
    if len(dropped) == len(problems):
        raise TandemError(f"Every problem of {file.name} was dropped.")
    return [problem for position, problem in enumerate(problems) if position not in dropped]


def _as_findings(problems: list[Problem], found: dict[int, Problem]) -> list[audit.Finding]:
    return [audit.Finding([p], f"{problems[p].place}: {other.source} {other.place}") for p, other in found.items()]


def _print_findings(title: str, messages: list[str], fate: str) -> None:
    print(f"{title}: {len(messages)} ({fate})" if messages else f"{title}: none")
    for message in messages[:SHOWN_ROWS]:
        print(f"  {' '.join(printable(message).splitlines())}")
    if len(messages) > SHOWN_ROWS:
        print(f"  and {len(messages) - SHOWN_ROWS} more")


def split(problems: list[Problem], heldout_n: int, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Split the problems as the paper does, and return those for training and those that are held out."""
    import pandas as pd

    if not 0 < heldout_n < len(problems):
        raise TandemError(f"Cannot hold out {heldout_n} of {len(problems)} problems. Set --heldout-n.")
    heldout = pd.DataFrame(index=range(len(problems))).sample(n=heldout_n, random_state=seed).index.tolist()
    removed = set(heldout)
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
    for path in (folder / "train.parquet", folder / "heldout.parquet", folder / COPIES_FILE):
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
    if source is None and not screening.benchmarks:
        benchmarks.build_the_papers()
    # Copies go only after the split, which would otherwise hold out other rows than the paper's.
    train, heldout = split(screen(file, replace(screening, keep_overlap=True)), heldout_n, seed)
    dropped: set[int] = set()
    for kind, tests, drops in (
        ("held-out", heldout, group_repeats or not screening.keep_overlap),
        ("benchmark", screening.tests, not screening.keep_overlap),
    ):
        found = copies(train, tests)
        fate = "dropped; KEEP_OVERLAP=1 keeps them" if drops else "kept"
        _print_findings(f"Training copies of {kind} problems", [f.message for f in _as_findings(train, found)], fate)
        dropped.update(found if drops else ())
    # With the old held-out file gone first, an interruption cannot leave two halves of different splits.
    for name in ("heldout.parquet", COPIES_FILE):
        (folder / name).unlink(missing_ok=True)
    kept = [problem for position, problem in enumerate(train) if position not in dropped]
    parts = {"train.parquet": kept, COPIES_FILE: [train[p] for p in sorted(dropped)], "heldout.parquet": heldout}
    for name, problems in parts.items():
        if problems:
            write_parquet(folder / name, problems, hub_commits=hub.commits_read([source or DEEPSCALER]))
            print(f"Wrote {len(problems):,} problems to {folder / name}")


def read_deepscaler(folder: Path, with_copies: bool) -> list[Problem]:
    """Return its training problems. With the copies that the build set aside, these are the paper's exact rows."""
    files = [folder / "train.parquet", *([folder / COPIES_FILE] if with_copies else [])]
    problems = [problem for file in files if file.exists() for problem in read_published(str(file))]
    return sorted(problems, key=lambda problem: problem.index) if with_copies else problems


def built_file(name: str) -> Path:
    return data_root() / name / "train.parquet"


def local_copy(name: str) -> Path:
    """Return the file that holds a training set from the Hub. It is built on first use."""
    if not built_file(name).exists():
        build_from_hub(name)
    return built_file(name)


def _eurus_maths() -> Iterator[FileRow]:
    """Yield the maths rows of the Eurus set, without that set's system prompt and instruction."""
    for place, row in hub_rows(ON_HUB["eurus"], "train", only=("ability", "math")):
        question = row["prompt"][-1]["content"].rsplit(EURUS_INSTRUCTION, 1)[0].strip()
        yield place, {"problem": question, "answer": row["reward_model"]["ground_truth"]}


def build_from_hub(name: str) -> None:
    """Download a whole training set, and write it.

    The few problems of MATH whose solution boxes nothing get no answer.
    """
    try:
        rows = _eurus_maths() if name == "eurus" else hub_rows(ON_HUB[name], "train")
        file = problems_from_rows(ON_HUB[name], rows, replace(AS_PUBLISHED, answers_optional=True))
    except HubUnavailable as error:
        raise error.with_remedy("give a local copy of it as TRAIN_FILES") from error
    problems = [replace(each, source=name, index=index) for index, each in enumerate(file.problems)]
    write_parquet(built_file(name), problems, hub_commits=hub.commits_read([ON_HUB[name]]))
