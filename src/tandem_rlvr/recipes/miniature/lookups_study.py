"""The small study of tandem in an environment, which is studies/lookups.py."""

from pathlib import Path

from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.recipes import miniature
from tandem_rlvr.recipes.miniature import shorthand, tandem_study, task
from tandem_rlvr.recipes.miniature.tables import write_table
from tandem_rlvr.report.comparison import Comparison


def prepare(folder: Path) -> None:
    """Give the study's folder its models, and problems that state only the first value of each chain."""
    miniature.copy_to(folder / "models", miniature.LOOKUP_SENIOR, miniature.LOOKUP_JUNIOR)
    for split in task.SPLITS:
        rows = ({"problem": f"start {c[0]}", "changes": c[1:], "answer": sum(c)} for c in task.chains(split))
        write_jsonl(folder / f"data/{split}.jsonl", rows)


def write_summary(report: Comparison, out: Path) -> str:
    measures = tandem_study.named(report, (*tandem_study.SHOWN, "takeover area"))
    return write_table(Comparison(report.arms, [*measures, tandem_study.in_shorthand(report, _share_of_notes)]), out)


def _share_of_notes(text: str) -> float:
    """Return the share of a transcript's steps that are in shorthand. Each follows the " ?" that ends a lookup."""
    return shorthand.share_in_shorthand(task.BREAK.join(text.split(" ?")[1:]))
