"""The one reader of problems, behind conversion, training and evaluation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.data.reading import cells
from tandem_rlvr.data.reading.columns import ReadOptions
from tandem_rlvr.data.reading.rows import problem_of, stored_problem
from tandem_rlvr.data.reading.tables import Checked, read_rows
from tandem_rlvr.data.reading.text_files import FileRow, Unreadable
from tandem_rlvr.tasks.math.grading.grader import understands
from tandem_rlvr.tasks.own import OwnTask

READER_RULE = 3  # raise it with any change that can alter a problem or a gold that was read before
AS_FOUND = ReadOptions()
AS_PUBLISHED = ReadOptions(odd_rows="keep")
SHOWN_ROWS, SHOWN_ROWS_IF_ALL_ARE_ODD = 200, 5
PLACEHOLDERS = frozenset({"proof", "see proof", "see solution", "notfound", "not found", "tbd", "todo", "?"})
PLACEHOLDERS |= {"nan", "none", "null", "n/a", "<na>"}  # what programs write for a missing cell
UNPARSED = "Answers that the grader cannot parse (kept; only the same spelling will match)"
Read = TypeVar("Read")


class OddRows(TandemError):
    def __init__(self, lines: list[str]) -> None:
        remedy = "Mend these rows, or leave them out with DROP_ODD_ROWS=1 or --drop-odd-rows."
        super().__init__("\n".join([*lines, remedy]))
        self.lines = lines


@dataclass
class ProblemFile:
    name: str
    keeps_odd_rows: bool = False
    problems: list[Problem] = field(default_factory=list)
    empty_answers: list[str] = field(default_factory=list)  # the places of rows that were left out
    odd_rows: list[str] = field(default_factory=list)  # each one's place and faults
    unfit: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # rows left out, by the reason
    remarks: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # the kept rows of each kind

    def note_remarks(self) -> None:
        for title, places in self.remarks.items():
            note(f"{self.name}: {title}: {listed(places)}")


def read_problems(
    source: str,
    usual_split: str = "train",
    drop_odd_rows: bool = False,
    own_reward: bool = False,
    answers_optional: bool = False,
    task: OwnTask | None = None,
) -> list[Problem]:
    """Return the problems of a file or a Hub data set, and print a note on each row that is left out."""
    odd_rows: Literal["drop", "refuse"] = "drop" if drop_odd_rows else "refuse"
    options = ReadOptions(
        odd_rows=odd_rows, own_reward=own_reward, answers_optional=answers_optional or bool(task), task=task
    )
    file = read_problem_file(source, options, usual_split)
    if file.empty_answers:
        note(f"{source}: left out for an empty answer: {listed(file.empty_answers)}")
    for reason, places in file.unfit.items():
        note(f"{source}: left out for {reason}: {listed(places)}")
    if file.odd_rows:
        note("\n".join([f"left out {len(file.odd_rows):,} odd row(s):", *_lines(file)]))
    file.note_remarks()
    return file.problems


def read_stored(path: Path) -> list[Problem]:
    """Return the problems of a file that a run wrote for itself, exactly as they were written."""
    rows = read_rows(str(path), AS_PUBLISHED, "train")
    return [replace(stored_problem(Checked(row)), place=place) for place, row in rows]


def read_published(source: str) -> list[Problem]:
    return read_problem_file(source, AS_PUBLISHED).problems


def read_together(readers: Iterable[Callable[[], Read]]) -> list[Read]:
    """Call each reader, and return their results. If any finds odd rows, one error lists those of all the readers."""
    results, lines = [], []
    for read in readers:
        try:
            results.append(read())
        except OddRows as error:
            lines += error.lines
    if lines:
        raise OddRows(list(dict.fromkeys(lines)))
    return results


def listed(places: Sequence[str], most: int = 10) -> str:
    return ", ".join(places[:most]) + (f" and {len(places) - most} more" if len(places) > most else "")


def read_problem_file(source: str, options: ReadOptions = AS_FOUND, usual_split: str = "train") -> ProblemFile:
    return problems_from_rows(source, read_rows(source, options, usual_split), options)


def problems_from_rows(source: str, rows: Iterable[FileRow], options: ReadOptions = AS_FOUND) -> ProblemFile:
    file, default_name = ProblemFile(source, options.as_published), set_name(source)
    for place, row in rows:
        if not isinstance(row, Unreadable) and all(map(cells.is_blank, row.values())):
            continue
        reading = cells.Reading(options)
        problem = problem_of(row, reading)
        if reading.doubts:
            file.odd_rows.append(f"{place}: {' Also, '.join(dict.fromkeys(reading.doubts))}")
            if not file.keeps_odd_rows:
                continue
        if problem is None:
            raise TandemError(f"{source}, {file.odd_rows[-1]}")  # a published set must be whole
        if not problem.can_be_graded and not options.answers_optional:
            file.empty_answers.append(place)
            continue
        if reading.unfit:
            file.unfit[reading.unfit].append(place)
            continue
        is_final = options.own_reward or options.task or options.as_published or isinstance(row, Checked)
        if not is_final and problem.answer.casefold() in PLACEHOLDERS:
            if not options.answers_optional:
                file.empty_answers.append(f"{place} ({problem.answer!r} stands for none)")
                continue
            problem = replace(problem, answer="")
        if problem.task == "math" and problem.answer and not (isinstance(row, Checked) or understands(problem.answer)):
            file.remarks[UNPARSED].append(f"{place} ({problem.answer[:40]!r})")
        for title in dict.fromkeys(reading.remarks):
            file.remarks[title].append(place)
        index = len(file.problems) if problem.index < 0 else problem.index
        file.problems.append(replace(problem, source=problem.source or default_name, index=index, place=place))
    if file.odd_rows and not file.problems:
        raise TandemError(
            "\n".join([*_lines(file, SHOWN_ROWS_IF_ALL_ARE_ODD), "The file has no row that can be used."])
        )
    if file.odd_rows and options.odd_rows == "refuse":
        raise OddRows(_lines(file))
    if not file.problems:
        unfit = "".join(f" Left out for {reason}: {listed(places)}." for reason, places in file.unfit.items())
        raise TandemError(f"{source} holds no problem{' with an answer' * (not options.answers_optional)}.{unfit}")
    file.problems = _named_by_task(file.problems)
    return file


def _named_by_task(problems: list[Problem]) -> list[Problem]:
    """Give each task of a source that mixes tasks a source name of its own, since figures are reported by source."""
    kinds = Counter(source for source, _ in {(problem.source, problem.task) for problem in problems})
    return [replace(each, source=f"{each.source}_{each.task}") if kinds[each.source] > 1 else each for each in problems]


def _lines(file: ProblemFile, most: int = SHOWN_ROWS) -> list[str]:
    lines = [f"{file.name}, {row}" for row in file.odd_rows[:most]]
    return lines + ([f"{file.name}: and {more:,} more"] if (more := len(file.odd_rows) - len(lines)) else [])


def set_name(source: str) -> str:
    """Return a set's name, which is its file's.

    For `aime24/test.parquet` it is the folder's, except in a run's `data`.
    """
    path = Path(source.split(":")[0] if not Path(source).exists() else source)
    is_a_runs = (path.absolute().parent.parent / "run.json").exists()
    return path.absolute().parent.name if path.name == "test.parquet" and not is_a_runs else path.stem
