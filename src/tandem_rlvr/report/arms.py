"""Finding and loading what a report compares: folders of results, and run folders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.locations import results_root
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.evaluation import legibility, results
from tandem_rlvr.evaluation.scores import Tally
from tandem_rlvr.evaluation.targets import run_of
from tandem_rlvr.recipes import CONTROL
from tandem_rlvr.report.transcripts import TranscriptSample

PHASES = ("solo", "handoff", "legibility")


@dataclass
class Arm:
    name: str
    folder: Path
    run: RunFolder | None = None
    headers: dict[str, results.Header] = field(default_factory=dict)
    tallies: dict[str, list[Tally]] = field(default_factory=dict)  # for solo and handoff
    cross_entropy: dict[int, tuple[str, float, int]] = field(default_factory=dict)
    transcripts: list[dict[str, Any]] = field(default_factory=list)

    @property
    def recipe(self) -> str | None:
        if self.run:
            return self.run.description()["settings"]["tandem"]["arm"]
        return next((header["provenance"].get("arm") for header in self.headers.values()), None)

    def problem_key(self, idx: int) -> str:
        """Legibility alone does not say which rows are copies of one problem."""
        return next((tallies[idx].problem for tallies in self.tallies.values()), str(idx))

    def load_samples(self, transcript_bytes: int) -> None:
        surprise = {}
        if "legibility" in self.headers:
            entries = list(results.read_entries(self.folder / "legibility.json", "per_sample"))
            self.cross_entropy = legibility.per_problem(entries)
            surprise = {(entry["idx"], entry["sample_idx"]): entry for entry in entries}
        for phase in [phase for phase in ("solo", "handoff") if phase in self.headers]:
            sample, self.tallies[phase] = TranscriptSample(transcript_bytes // 2), []
            for gen in results.read_entries(self.folder / f"{phase}.json", "gens"):
                self.tallies[phase].append(Tally.of(gen))
                sample.offer(gen, surprise if phase == "solo" else {})
            self.transcripts += [kept | {"arm": self.name, "phase": phase} for kept in sample.kept()]


def find_arms(folders: Sequence[Path]) -> list[Arm]:
    """A folder holds results, or is a run, or has such folders directly inside it."""
    found = list(dict.fromkeys(path.resolve() for folder in folders for path in _expand(folder)))
    arms = [_evaluated(path) for path in found if _has_results(path)]
    for run in [RunFolder(path) for path in found if not _has_results(path)]:
        if all(arm.run != run for arm in arms):
            arms += _results_of(run) or [Arm("", run.path, run)]
    depth = 1
    while len({arm.folder.parts[-depth:] for arm in arms}) < len(arms):
        depth += 1
    for arm in arms:
        arm.name = "/".join(arm.folder.parts[-depth:])
    return arms


def _has_results(folder: Path) -> bool:
    return any((folder / f"{phase}.json").exists() for phase in PHASES)


def _expand(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise TandemError(f"{folder} is no folder.")
    for candidates in ([folder], sorted(folder.glob("*/")), sorted(folder.glob("*/*/"))):
        if usable := [path for path in candidates if _has_results(path) or RunFolder(path).description_file.exists()]:
            return usable
    raise TandemError(f"{folder} holds neither results (solo.json, ...) nor a run (run.json).")


def _evaluated(folder: Path) -> Arm:
    paths = {phase: folder / f"{phase}.json" for phase in PHASES}
    headers = {phase: results.read_header(path, phase) for phase, path in paths.items() if path.exists()}
    if len({header["settings"]["model"] for header in headers.values()}) > 1:
        raise TandemError(f"The results in {folder} are not all of one model.")
    if {"solo", "legibility"} <= headers.keys():
        scored = headers["legibility"]["settings"]["samples_sha256"]
        if scored != headers["solo"]["samples_sha256"]:
            raise TandemError(f"{paths['legibility']} scored other samples than those of {paths['solo']}.")
    first = next(iter(headers.values()))
    run, path = run_of(first), first["provenance"].get("run")
    if path and not run:
        note(f"the run that {folder} came from is no longer at {path}, so its training curves are left out.")
    return Arm("", folder, run, headers)


def _results_of(run: RunFolder) -> list[Arm]:
    """Where `eval all` puts them by default."""
    folder = results_root() / f"{run.path.name}_step_{run.best_step()}"
    return [arm for arm in ([_evaluated(folder)] if _has_results(folder) else []) if arm.run == run]


def choose_baseline(arms: Sequence[Arm], name: str | None) -> Arm | None:
    """The one named; else the first control; else the first."""
    evaluated = [arm for arm in arms if arm.headers]
    if name:
        for arm in evaluated:
            if name == arm.name or Path(name).resolve() == arm.folder:
                return arm
        raise TandemError(f"--baseline {name} is none of: {', '.join(arm.name for arm in evaluated)}.")
    return min(evaluated, key=lambda arm: arm.recipe != CONTROL, default=None)
