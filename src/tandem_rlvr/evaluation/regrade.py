"""Grading a result's saved samples again, without a model."""

from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

from tandem_rlvr.errors import TandemError
from tandem_rlvr.evaluation import results, scores, statistics
from tandem_rlvr.evaluation.sampled import share_of_solo
from tandem_rlvr.grading.grader import grade, grader_identity


def regrade(path: Path, out: Path) -> None:
    header = results.read_header(path, "solo", "handoff")
    if out != path and out.exists():
        raise TandemError(f"{out} already exists.")
    changes, tallies, changed = [], [], 0
    with ThreadPoolExecutor(8) as threads:
        for gen in results.read_entries(path, "gens"):
            verdicts = list(threads.map(grade, gen["texts"], repeat(gen["gold"])))
            changes.append({"correct": [v.correct for v in verdicts], "statuses": [v.status for v in verdicts]})
            changed += sum(verdict.correct != before for verdict, before in zip(verdicts, gen["correct"], strict=True))
            tallies.append(scores.Tally.of(gen | changes[-1]))
    header["provenance"].setdefault("earlier_graders", []).append(header["settings"]["grader"])
    header["provenance"]["interval_method"] = statistics.METHOD
    header["settings"]["grader"] = grader_identity()
    header |= scores.summary(tallies)
    if header["phase"] == "handoff":
        header["authorship"] = scores.authorship(tallies)
        header["share_of_solo"] = share_of_solo(tallies, header["settings"], out.with_name("solo.json"))
    gens = (gen | change for gen, change in zip(results.read_entries(path, "gens"), changes, strict=True))
    results.write_result(out, header, "gens", gens)
    print(f"Regraded {path} into {out}: {changed} verdict(s) changed.")
