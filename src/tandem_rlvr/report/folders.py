"""Finding what a report compares: folders of results, and run folders."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.locations import results_root
from tandem_rlvr.evaluation import legibility
from tandem_rlvr.evaluation.counts import Counts
from tandem_rlvr.evaluation.folders import files_of, phases_in
from tandem_rlvr.evaluation.phase import reader_of
from tandem_rlvr.evaluation.scores import Tally
from tandem_rlvr.evaluation.targets import run_of, seed_and_arm
from tandem_rlvr.report.transcripts import TranscriptSample
from tandem_rlvr.runs import results
from tandem_rlvr.runs.folder import RunFolder


class Part(NamedTuple):
    """One result file of a folder."""

    phase: str
    junior: str | None = None  # its revision


SOLO = Part("solo")


@dataclass(eq=False)
class ResultFolder:
    """One model's results, or a run that has none yet."""

    folder: Path
    run: RunFolder | None = None
    files: dict[Part, Path] = field(default_factory=dict)
    headers: dict[Part, results.Header] = field(default_factory=dict)
    name: str = ""
    tallies: dict[Part, list[Tally]] = field(default_factory=dict)  # of each result that has pass@k
    counts: dict[Part, list[Counts]] = field(default_factory=dict)  # of each result that has a reader of its own
    cross_entropy: dict[Part, dict[int, tuple[str, float, int]]] = field(default_factory=dict)
    transcripts: dict[Part, list[dict[str, Any]]] = field(default_factory=dict)

    @cached_property
    def origin(self) -> dict[str, Any]:
        """What is known of the run that the results came from.

        If the run is still there, its own files take precedence.
        """
        recorded = next((dict(header["provenance"]) for header in self.headers.values()), {})
        if not self.run:
            return recorded
        return recorded | seed_and_arm(self.run) | {"arm": self.run.description()["settings"]["tandem"]["arm"]}

    @property
    def seed(self) -> int | None:
        return self.origin.get("training_seed")

    def problem_key(self, idx: int, part: Part = SOLO) -> str:
        """Return what the copies of a problem share. Legibility's result alone does not say which rows are copies."""
        if part in self.counts:
            return self.counts[part][idx].problem
        counted = [self.tallies.get(part), self.tallies.get(SOLO), *self.tallies.values()]
        return next((tallies[idx].problem for tallies in counted if tallies), str(idx))

    def load_samples(self, transcript_bytes: int) -> None:
        surprise: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)
        for part in (part for part in self.files if part.phase == "legibility"):
            entries = list(results.read_entries(self.files[part], "per_sample"))
            self.cross_entropy[part] = legibility.per_problem(entries)
            for entry in entries:
                reading = {"junior": part.junior, "ce": entry["ce"], "surprise": entry.get("token_ce")}
                surprise[entry["idx"], entry["sample_idx"]].append(reading)
        sampled = [part for part in self.files if part.phase != "legibility"]
        for part in sampled:
            sample, gens = (
                TranscriptSample(transcript_bytes // len(sampled)),
                results.read_entries(self.files[part], "gens"),
            )
            if reader_of_part := reader_of(part.phase):
                self.counts[part] = []
                for gen in gens:
                    self.counts[part].append(reader_of_part.counts(self.headers[part], gen))
                    sample.offer_shown(gen, reader_of_part.transcripts(gen))
                    self._require_solos_truth(gen["idx"], reader_of_part.right_in_solo(gen), part)
            else:
                self.tallies[part] = []
                for gen in gens:
                    self.tallies[part].append(Tally.of(gen))
                    sample.offer(gen, surprise if part == SOLO else {})
            self.transcripts[part] = sample.kept()

    def _require_solos_truth(self, idx: int, taken_as_right: int | None, part: Part) -> None:
        solo = self.tallies.get(SOLO, [])[idx : idx + 1]
        if solo and taken_as_right not in (None, solo[0].correct):
            raise TandemError(
                f"{self.files[part]} rests on other verdicts than {self.files[SOLO]} has. Bring both up to date with: "
                "tandem eval regrade"
            )


def find_result_folders(folders: Sequence[Path]) -> list[ResultFolder]:
    """Return the results under these folders. Each folder holds results, or is a run, or contains such folders."""
    paths = list(dict.fromkeys(path.resolve() for folder in folders for path in _expand(folder)))
    found = [result_folder(path) for path in paths if _has_results(path)]
    for run in [RunFolder(path) for path in paths if not _has_results(path)]:
        if all(each.run != run for each in found):
            found += _results_of(run) or [ResultFolder(run.path, run)]
    depth = 1
    while len({each.folder.parts[-depth:] for each in found}) < len(found):
        depth += 1
    for each in found:
        each.name = "/".join(each.folder.parts[-depth:])
    return found


def _has_results(folder: Path) -> bool:
    return bool(phases_in(folder))


def _expand(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise TandemError(f"{folder} is no folder.")
    for candidates in ([folder], sorted(folder.glob("*/")), sorted(folder.glob("*/*/"))):
        if usable := [path for path in candidates if _has_results(path) or RunFolder(path).description_file.exists()]:
            return usable
    raise TandemError(f"{folder} holds neither results (solo.json, ...) nor a run (run.json).")


def result_folder(folder: Path) -> ResultFolder:
    found = ResultFolder(folder, name=folder.name)
    for phase in phases_in(folder):
        for path in files_of(folder, phase):
            header = results.read_header(path, phase)
            part = SOLO if phase == "solo" else Part(phase, header["settings"].get("junior"))
            if part in found.files:
                raise TandemError(f"{found.files[part]} and {path} are of one junior. Move one of them.")
            found.files[part], found.headers[part] = path, header
            solo = found.headers.get(SOLO)
            if solo and header["settings"].get("samples_sha256") not in (None, solo["samples_sha256"]):
                raise TandemError(f"{path} scored other samples than those of {found.files[SOLO]}.")
    if len({header["settings"]["model"] for header in found.headers.values()}) != 1:
        raise TandemError(f"The results in {folder} are not all of one model.")
    graded = ("solo", "handoff", "takeover")
    graders = [header["settings"]["grader"] for part, header in found.headers.items() if part.phase in graded]
    if any(grader != graders[0] for grader in graders):
        raise TandemError(f"The results in {folder} had different graders. Run: tandem eval regrade {folder}")
    first = next(iter(found.headers.values()))
    found.run, path = run_of(first), first["provenance"].get("run")
    if path and not found.run:
        note(f"the run that {folder} came from is no longer at {path}, so its training curves are left out.")
    return found


def _results_of(run: RunFolder) -> list[ResultFolder]:
    """Return the run's results, if they are where `eval all` puts them by default."""
    folder = results_root() / f"{run.path.name}_step_{run.best_step()}"
    return [each for each in ([result_folder(folder)] if _has_results(folder) else []) if each.run == run]
