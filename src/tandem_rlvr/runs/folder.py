"""A run folder.

A checkpoint is complete once its `complete` file exists, and a restart rewinds to the last such step.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.files import (
    json_line,
    read_journal,
    read_json,
    replacing,
    require_unused,
    write_json,
    write_jsonl,
)
from tandem_rlvr.runs import upgrade

FORMAT_VERSION = 2
CONFIGS = "configs_sha256"  # in a model's identity: the hash of its configuration files
SCORE_PREFIX = "val-core/macro_avg/acc/pass@"
AGREEMENT = "val-aux/agreement"  # among the samples of validation problems that have no answer
LAST = "last"  # in best.json, in the place of a metric
RECORDED = {False: "tandem/recorded_responses", True: "val-aux/recorded_responses"}  # lines, in training and validation
OPTIMIZER_STEPS, SAMPLED_TOKENS = "tandem/optimizer_steps", "tandem/sampled_tokens"  # of one training step
VALIDATION_OWED = "tandem/validation_owed"  # marks a step's line of metrics until its validation has been added


def validation_score(row: dict[str, Any]) -> tuple[str, float] | None:
    """Return the name and value of the metric that chooses the best step: pass@4, or with fewer samples a smaller k."""
    return next(((key, row[key]) for k in (4, 2, 1) if (key := f"{SCORE_PREFIX}{k}") in row), None)


def updates_key(role: str) -> str:
    """Return the metric that counts the steps so far in which this role has learnt, in a run that trains several."""
    return f"tandem/{role}_updates"


def models_of(description: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Return what run.json records of each model: the senior, its juniors, and those of the recipe's further roles."""
    return {**description["models"], **description["role_models"]}


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. Where a method takes a `role`, that is a further trained role, and None is the first."""

    path: Path

    @classmethod
    def at(cls, path: Path) -> "RunFolder":
        """Return the run folder at this path. Raise TandemError if there is none."""
        run = cls(path.expanduser())
        if not run.description_file.exists():
            raise TandemError(f"{run.path} is no run folder: it has no run.json.")
        run.description()
        return run

    @classmethod
    def latest(cls, root: Path) -> "RunFolder | None":
        """Return the run that trained last, among those under `root` that have a validated checkpoint."""
        runs = [cls(best.parent) for best in root.glob("*/best.json")]
        return max(runs, key=lambda run: run.metrics_file.stat().st_mtime, default=None)

    @classmethod
    def that_saved(cls, weights: Path) -> "RunFolder | None":
        """Return the run that wrote this folder of weights, if one did."""
        run = cls(weights.parent.parent)
        return run if re.fullmatch(r"global_step_\d+", weights.name) and run.description_file.exists() else None

    @property
    def description_file(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log_file(self) -> Path:
        return self.path / "train.log"

    @property
    def built_file(self) -> Path:
        return self.path / "data/built.json"

    def problems_file(self, purpose: str, built: bool | None = False) -> Path:
        """Return the file of the run's problems for a purpose, or with `built` that of the rows that its recipe
        made.
        """
        return self.path / f"data/{purpose}{'_rows' if built else ''}.parquet"

    def rollouts_file(self, step: int) -> Path:
        return self.path / f"rollouts/step_{step}.jsonl"

    def validation_file(self, step: int) -> Path:
        return self.path / f"validation/step_{step}.jsonl"

    def records(self, step: int, validation: bool = False) -> Iterator[dict[str, Any]]:
        """Yield a step's rollouts. Their file was written whole, so one that is cut short is an error."""
        file, count = self.validation_file(step) if validation else self.rollouts_file(step), 0
        for record in read_journal(file, may_be_cut=False):
            count += 1
            yield upgrade.record(record)
        if count != (written := self._metrics_by_step.get(step, {}).get(RECORDED[validation], count)):
            raise TandemError(f"{file} is damaged: it has {count} responses, and the run wrote {written:.0f}.")

    @cached_property
    def _metrics_by_step(self) -> dict[int, dict[str, Any]]:
        return {row["step"]: row for row in self.metrics()}

    def sampled_steps(self, validation: bool = False) -> list[int]:
        """Return the steps whose rollouts are on disk. Only a validation can be of step 0."""
        first = [0] if validation and self.validation_file(0).exists() else []
        return first + self._steps("validation" if validation else "rollouts", "step_", r"\.jsonl")

    def weights(self, step: int, role: str | None = None) -> Path:
        return self.path / f"{_weights_folder(role)}/global_step_{step}"

    def further_trained(self) -> list[str]:
        """Return the names of the roles that the run trains beside its first one."""
        roles = self.description()["settings"]["roles"] if self.description_file.exists() else {}
        return [name for name, role in roles.items() if role["kind"] == "trained"]

    def resume_state(self, step: int) -> Path:
        return self.path / f"global_step_{step}"

    def trainer_state(self, step: int, role: str | None = None) -> Path:
        """Return the folder of a model's weights and optimizer. verl keeps the first trained role's in `actor`."""
        return self.resume_state(step) / {None: "actor", "actor": "actor.further"}.get(role, str(role))

    def recipe_state(self, step: int) -> Path:
        return self.resume_state(step) / "recipe_state.json"

    def sampler_state(self, step: int) -> Path:
        """Return the file of what the run remembers about each problem, under CURRICULUM or REWARD=wrong."""
        return self.resume_state(step) / "sampler_state.json"

    def unfinished_weights(self, step: int, role: str | None = None) -> Path:
        """Return the folder where verl leaves a step's weights, until `commit_save` moves them."""
        return self.trainer_state(step, role) / "huggingface"

    def description(self) -> dict[str, Any]:
        """Return the content of run.json, in today's format whichever release wrote it."""
        description = read_json(self.description_file)
        if not isinstance(description, dict) or "format_version" not in description:
            raise TandemError(f"{self.description_file} does not describe a run of this program.")
        if description["format_version"] not in (1, FORMAT_VERSION):
            raise TandemError(f"{self.description_file} is in a format that this release does not know. Upgrade.")
        if not isinstance(description["settings"], dict):
            raise TandemError(f"{self.description_file} is damaged: its 'settings' are no JSON object.")
        return upgrade.description(description) if description["format_version"] == 1 else description

    def has_begun(self) -> bool:
        """Say whether the run has taken a step. Validating the starting model does not bind it to its settings."""
        return self.description_file.exists() and bool(self.steps_done() or self.training_metrics())

    def require_ours(self) -> None:
        """Raise TandemError unless the folder is a run's, or holds nothing yet."""
        if self.description_file.exists():
            self.description()
        else:
            require_unused(self.path, "Set another EXP_NAME or CKPT_DIR.")

    def metrics(self) -> list[dict[str, Any]]:
        return list(read_journal(self.metrics_file))

    def training_metrics(self) -> list[dict[str, Any]]:
        """Return the lines of the training steps, without that of the validation at step 0."""
        return [row for row in self.metrics() if row["step"]]

    def best(self) -> dict[str, Any] | None:
        """Return what best.json says: the step, the metric and its value."""
        file = self.path / "best.json"
        return read_json(file) if file.exists() else None

    def best_step(self) -> int | None:
        best = self.best()
        return best["step"] if best else None

    def best_weights(self) -> Path:
        """Return the checkpoint that the run folder stands for wherever a model is named."""
        if (step := self.best_step()) is None:
            raise TandemError(f"{self.path} has no save that was validated. Name a checkpoint under its hf/.")
        if not self.has_weights(step):
            exported = list(filter(self.has_weights, self.exported_steps()))
            others = f"Name another, such as {self.weights(exported[-1])}." if exported else "It has no others."
            raise TandemError(f"The weights of the best step are gone from {self.weights(step)}. {others}")
        for doubt in self.doubts_about_best():
            note(f"{self.path.name}, step {step}: {doubt}")
        return self.weights(step)

    def saved_steps(self) -> list[int]:
        """Return the steps that the run can resume from."""
        return [step for step in self._steps(".", "global_step_") if (self.resume_state(step) / "complete").exists()]

    def exported_steps(self) -> list[int]:
        return [step for step in self._steps("hf", "global_step_") if self.weights(step).is_dir()]

    def has_weights(self, step: int) -> bool:
        """Say whether a step's weights are still there. A user who needs the space may remove or empty their folder."""
        return any(self.weights(step).glob("*"))

    def steps_done(self) -> int:
        return max([0, *self.saved_steps(), *self.exported_steps()])

    def _steps(self, folder: str, prefix: str, suffix: str = "") -> list[int]:
        """Return the step numbers in a folder's names. An archive or a copy beside our own files does not count."""
        names = (path.name for path in (self.path / folder).glob(f"{prefix}*"))
        return sorted(int(found[1]) for name in names if (found := re.fullmatch(rf"{prefix}([1-9]\d*){suffix}", name)))

    def append_metrics(self, row: dict[str, Any]) -> None:
        with self.metrics_file.open("a") as lines:
            lines.write(json_line(row))
            lines.flush()
            os.fsync(lines.fileno())

    def owes_validation(self) -> bool:
        """Say whether the checkpoint that the run would resume from is still waiting for its validation."""
        last = max(self.saved_steps(), default=None)
        return any(row["step"] == last and VALIDATION_OWED in row for row in self.metrics())

    def is_finished(self, total_steps: int) -> bool:
        return self.steps_done() >= total_steps and not self.owes_validation()

    def add_validation(self, metrics: dict[str, Any]) -> None:
        """Add a validation's metrics to the latest step's line, and name the best save anew."""
        *earlier, latest = self.metrics()
        del latest[VALIDATION_OWED]
        write_jsonl(self.metrics_file, [*earlier, latest | metrics])
        self._name_best()

    def commit_save(self, step: int, keep: int | None) -> None:
        """Mark a step's checkpoint as complete, and only then remove older ones. Its metrics must be written first."""
        state = self.resume_state(step)
        weights = {self.unfinished_weights(step, role) for role in (None, *self.further_trained())}
        files = (path for path in state.rglob("*") if weights.isdisjoint(path.parents))
        listing = "".join(f"{path.relative_to(state)}\n" for path in files if path.is_file())
        with replacing(state / "complete") as marker:
            marker.write_text(listing)
        self.finish_saves()
        for old in self.saved_steps()[:-keep] if keep else ():
            (self.resume_state(old) / "complete").unlink()
            shutil.rmtree(self.resume_state(old))

    def finish_saves(self) -> None:
        """Move each whole save's weights to hf/, from where nothing ever removes them, and name the best."""
        roles = (*self.further_trained(), None)  # hf/ comes last, as it shows a step as done.
        for step, role in product(self.saved_steps(), roles):
            if self.unfinished_weights(step, role).exists() and not self.weights(step, role).is_dir():
                self.weights(step, role).parent.mkdir(exist_ok=True)
                self.unfinished_weights(step, role).rename(self.weights(step, role))
        self._name_best()

    def rewind(self) -> int:
        """Remove what followed the last whole save, since it will be done again, and return that save's step."""
        self.require_resumable()
        last = max(self.saved_steps(), default=0)
        for step in self.exported_steps():
            if step > last:
                self._set_aside(step)
        for role in self.further_trained():
            for step in self._steps(_weights_folder(role), "global_step_"):
                if step > last:
                    self._set_aside(step, role)
        for step in self._steps(".", "global_step_"):
            if step > last:
                shutil.rmtree(self.resume_state(step))
        for validation, file in ((False, self.rollouts_file), (True, self.validation_file)):
            for step in self.sampled_steps(validation):
                if step > last or not last:
                    file(step).unlink()
        self._rewind_metrics(last)
        self.finish_saves()
        return last

    def require_resumable(self) -> None:
        last = max(self.saved_steps(), default=0)
        # Weights beside an incomplete checkpoint are of a save that was cut short. They are set aside, and not lost.
        half_saved = {step for step in self.exported_steps() if last and any(self.resume_state(step).glob("*"))}
        if later := [step for step in self.exported_steps() if step > last and step not in half_saved]:
            raise TandemError(
                f"{self.path} has the weights of step {later[-1]} but no state to resume them from, and training "
                f"would overwrite them. To train on from them, set another EXP_NAME and "
                f"POLICY_MODEL={self.weights(later[-1])}."
            )
        state = self.resume_state(last)
        for name in (state / "complete").read_text().splitlines() if last else ():
            if not (state / name).exists():  # verl would go on without some, such as its place in the data
                raise TandemError(f"The run cannot resume, as {state / name} is gone. Set another EXP_NAME.")

    def _set_aside(self, step: int, role: str | None = None) -> None:
        weights = self.weights(step, role)
        if not any(weights.glob("*")):
            return weights.rmdir()
        aside = tempfile.mkdtemp(prefix=f"rewound_step_{step}_", dir=weights.parent)
        weights.rename(aside)
        note(f"step {step} was not saved whole and will be done again. Its weights have moved to {aside}.")

    def _rewind_metrics(self, last: int) -> None:
        rows = self.metrics()
        kept = [row for row in rows if last and row["step"] <= last]
        if undone := [row for row in rows[len(kept) :] if row["step"]]:
            aside = self.path / "metrics.rewound.jsonl"
            write_jsonl(aside, [*read_journal(aside), *undone])
            note(f"the metrics of {len(undone)} step(s) that will be done again have moved to {aside}.")
        if last and all(row["step"] != last for row in kept):
            note(f"{self.metrics_file} is cut short, and has no whole line for step {last}.")
        if self.metrics_file.exists():
            write_jsonl(self.metrics_file, kept)

    def _name_best(self) -> None:
        """Write best.json. The highest score wins, then the higher pass@1, and then the earlier step.

        If only a further role has trained between two steps, the later wins.

        In a label-free run the last save does, since answers may not choose. Nor can agreement, as a model that is
        always wrong alike has the most.
        """
        rows, exported, named = self.metrics(), self.exported_steps(), self.best()
        updates = self._seniors_updates_key()
        ranked = [
            ((score[1], row[f"{SCORE_PREFIX}1"], -row.get(updates, row["step"])), row["step"], score)
            for row in rows
            if (score := validation_score(row)) and row["step"] in exported
        ]
        if (
            named and named["value"] is not None and named["step"] in set(exported) - {row["step"] for row in rows}
        ):  # its line was lost
            ranked.append(((named["value"], 0, -named["step"]), named["step"], (named["metric"], named["value"])))
        if ranked and not self._is_label_free():
            _, step, (metric, value) = max(ranked)
            best = {"step": step, "value": value, "path": str(self.weights(step)), "metric": metric}
            write_json(self.path / "best.json", best)
        elif exported and self._is_label_free():
            last = {"step": exported[-1], "value": None, "path": str(self.weights(exported[-1])), "metric": LAST}
            write_json(self.path / "best.json", last)

    def _seniors_updates_key(self) -> str:
        return updates_key(self.description()["senior_role"] if self.further_trained() else "senior")

    def _is_label_free(self) -> bool:
        return self.description_file.exists() and bool(self.description()["settings"]["tandem"].get("label_free"))

    def doubts_about_best(self) -> list[str]:
        """Return the reasons why the step in best.json may not be a good choice."""
        best = self.best()
        if not best:
            return []
        rows = self.metrics()
        scores = {row["step"]: score[1] for row in rows if (score := validation_score(row))}
        saved = {row["step"] for row in rows if "timing_s/save_checkpoint" in row}
        outcomes = {(scores[row["step"]], row[f"{SCORE_PREFIX}1"]) for row in rows if row["step"] in scores}
        doubts = []
        if not self.has_weights(best["step"]):
            doubts.append(f"The weights of the best step are gone from {self.weights(best['step'])}.")
        if best["value"] is None:
            return doubts
        if better := [step for step in saved & scores.keys() if scores[step] > best["value"]]:
            doubts.append(f"Step {max(better, key=scores.__getitem__)} scored higher, but its weights are gone.")
        elif rows and rows[-1].get(self._seniors_updates_key()) == 0:
            return doubts  # Only a further role has trained.
        elif best["value"] == 0:
            doubts.append("No save solved any validation problem, so the best step means nothing.")
        elif scores.get(0, -1) >= best["value"]:
            doubts.append(f"No save beats the model before training, which scored {scores[0]:.3f}.")
        elif len(scores) > 1 and len(outcomes) == 1:
            doubts.append("Every validation scored the same, so the best step is merely the first.")
        if best["step"] not in scores:
            doubts.append(f"{self.metrics_file} is cut short, and has no whole line for step {best['step']}.")
        return doubts


def _weights_folder(role: str | None) -> str:
    return f"hf_{role}" if role else "hf"
