"""Every check that loads no weights. A launch and a dry run go through the same ones."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import require_no_input, require_unlocked
from tandem_rlvr.core.recipe import Recipe
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.settings import VERIFIER, Settings
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.models.families import require_tested_family
from tandem_rlvr.models.model import ANY_CHAT, Model, require_same_network, require_same_token_ids
from tandem_rlvr.models.shapes import DEFAULT_SHAPES, Shape
from tandem_rlvr.recipes.loading import find_recipe
from tandem_rlvr.stack import environment, hardware
from tandem_rlvr.tasks.rewards import Reward, rewards_of
from tandem_rlvr.tasks.task import isolation
from tandem_rlvr.training import miniature
from tandem_rlvr.training.config import checks, idle
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.launch import building, data, fit, hardware_checks, overlap, pace, resume
from tandem_rlvr.training.launch.engine_choice import engine_for
from tandem_rlvr.training.launch.footprint import Footprint


@dataclass(frozen=True)
class Plan:
    """A run, ready to start. That of a dry run may lack its models or its problems."""

    recipe: Recipe
    settings: Settings
    run: RunFolder
    reward: Reward
    validation_reward: Reward
    models: dict[str, Model]  # senior, junior, and in a pool junior_2 and so on
    data: data.RunData | None
    engine_reason: str
    gpus: list[hardware.Gpu]
    needs: list[fit.Need]
    isolation: dict[str, list[str]]  # the sandbox's layers, if the run judges code
    helpers: dict[str, Model]  # by role
    footprint: Footprint
    draft: Draft
    is_waiting_for_rows: bool  # then its length is not settled

    @property
    def duration(self) -> pace.Duration | None:
        settings = self.settings
        writes_once = not (self.recipe.file or settings.helpers or settings.tandem.refine_protocol)
        # A set that is not built yet is taken to hold out as many problems as DeepScaleR does.
        problems = len(self.data.problems["validation"]) if self.data else settings.tandem.most_held_out
        return pace.duration(self.footprint, self.run.metrics() if self.run.has_begun() else [], writes_once, problems)

    def with_rows(self, count: int) -> "Plan":
        self.draft.settle_length(count)
        return replace(self, settings=self.draft.settings(), is_waiting_for_rows=False)


class Preflight:
    """A dry run may be on a login node, so it only remarks on what the machine that trains could well have."""

    def __init__(self, dry: bool, downloads: bool = False) -> None:
        """With `downloads`, a dry run also fetches and builds what a launch would, as `tandem fetch` needs."""
        self.dry, self.downloads = dry, downloads or not dry
        self.remarks: list[str] = []

    def plan(self, recipe_name: str, overrides: Sequence[str]) -> Plan:
        check_environment("train", also="eval all" if self.dry and self.downloads else None)
        recipe = find_recipe(recipe_name)
        draft = Draft(recipe, overrides)
        settings = draft.settings()
        checks.check_settings(settings, recipe)
        recipe.verifier_steps(settings.trainer.total_training_steps if recipe.trains else 0, settings)  # tries each
        idle.point_out(draft.asked, settings)
        draft.run.require_ours()
        _check_dump_folders(settings)
        gpus = self._check_machine(settings)
        reward, validation_reward = rewards_of(settings)
        lacks_miniature = self._lacks_miniature(settings)
        models = {} if lacks_miniature else self._find_models(settings, draft.run)
        helpers = _find_helpers(settings, draft.run) if models else {}
        shapes = _shapes(_names(settings), models, miniature.SHAPE)
        served = _shapes(settings.helpers, helpers, shapes["senior"])
        engine, engine_reason = engine_for(draft, models, shapes["senior"], gpus)
        second = [served[VERIFIER]] if settings.tandem.trains_verifier else []
        draft.settle_models(engine, shapes["senior"], *second)
        prepared = None if lacks_miniature else self._read_problems(draft, models.get("senior"))
        rows = (
            building.rows_begun_with(draft.run) if recipe.build_rows else prepared and len(prepared.problems["train"])
        )
        if rows:
            draft.settle_length(rows)
        elif recipe.build_rows and self.dry:
            self.remarks.append("Not checked: the rows that the first launch builds, and so the steps in an epoch.")

        settings = draft.settings()
        checks.check_settings(settings, recipe)
        in_engines = [VERIFIER] if second else settings.served_helpers
        checks.check_sharding(settings, [*models.values(), *(helpers[role] for role in in_engines if helpers)])
        with self._on_this_machine():
            if settings.device == "gpu":
                hardware_checks.check_card_count(settings, gpus)
                hardware_checks.check_card_precision(settings, gpus)
        with self._on_this_machine():  # before the estimate, or the memory that the other holds would get the blame
            require_unlocked(draft.run.path / ".lock", busy(draft.run))
        layers = {}
        with self._on_this_machine():
            layers = isolation(prepared.tasks if prepared else ())
        prompt = (
            prepared.longest_prompt(models["senior"])
            if prepared and not recipe.build_rows
            else settings.data.max_prompt_length
        )
        senior, *juniors = shapes.values()
        served = {role: served[role] for role in settings.served_helpers}
        footprint = Footprint(settings, senior, juniors, prompt, served, *second)
        found = models, prepared, engine_reason, gpus, fit.needs(footprint, gpus), layers, helpers, footprint
        return Plan(recipe, settings, draft.run, reward, validation_reward, *found, draft, not rows)

    @contextmanager
    def _on_this_machine(self) -> Iterator[None]:
        try:
            yield
        except TandemError as error:
            if not self.dry:
                raise
            self.remarks.append(f"A launch here would stop: {error}")

    def _check_machine(self, settings: Settings) -> list[hardware.Gpu]:
        """Returns the cards that the run may use."""
        gpus = []
        with self._on_this_machine():
            if settings.device == "gpu":
                gpus = hardware.usable_gpus()
                if not gpus:
                    hardware_checks.check_card_count(settings, gpus)
            hardware_checks.check_cluster(settings)
            environment.require_stack(settings.device)
        if self.dry:
            environment.require_packages()
        return gpus

    def _lacks_miniature(self, settings: Settings) -> bool:
        """A launch that needs it builds it, and a dry run does not."""
        named = [Path(name) for name in (settings.model.path, *settings.helpers.values())]
        if not (lacking := [path for path in named if miniature.holds(path) and not path.exists()]):
            return False
        if self.dry:
            self.remarks.append("Not checked: the miniature and its problems, which the first launch builds.")
        else:
            miniature.build(*(path.name for path in lacking))
        return self.dry

    def _find_models(self, settings: Settings, run: RunFolder) -> dict[str, Model]:
        """Empty only for a dry run of a default model that the Hub does not supply here."""
        names = _names(settings)
        is_one_model, template = len(set(names.values())) == 1, settings.tandem.chat_template
        try:
            senior = resume.model_of(run, "senior", names["senior"]).with_template(template)
        except TandemError as error:
            if self.downloads or not (is_one_model and names["senior"] in DEFAULT_SHAPES):
                raise
            self.remarks.append(f"Not checked: the model, and the lengths of the prompts. {error}")
            return {}
        models = {
            role: senior
            if is_one_model or role == "senior"
            else resume.model_of(run, role, name).with_template(template)
            for role, name in names.items()
        }
        for model in models.values():
            require_tested_family(model)
            require_same_token_ids(senior, model)
            model.require_context(settings.rollout.max_model_len)
        if settings.distills:
            _require_room_for_teacher(settings, senior)
        if settings.team and settings.team.schedule.name == "word":
            _ = Vocabulary(senior.tokenizer).word_starts  # which refuses a tokenizer that marks none
        if settings.team and settings.team.refresh_every:
            require_same_network(senior, models["junior"])
            resume.require_refreshed_junior(run, settings)
        return models | {"senior": senior.with_thinking(settings.tandem.thinking)}

    def _read_problems(self, draft: Draft, senior: Model | None) -> data.RunData | None:
        settings, val_files = draft.settings(), data.validation_files(draft)
        entries = data.entries(settings.data.train_files) + data.entries(val_files or [])
        entries += data.entries(settings.tandem.test_files or [])
        unbuilt = [] if self.downloads else sorted(set(filter(data.is_unbuilt, entries)))
        if unbuilt:
            self.remarks.append(f"Not checked: {', '.join(unbuilt)}, which `tandem fetch` or the first launch builds.")
        if unbuilt or not senior:
            data.read_built(settings, val_files)
            return None
        if not (prepared := resume.problems_begun_with(draft)):
            avoided = overlap.benchmarks_to_avoid(settings, draft.run, may_build=self.downloads)
            prepared = data.prepare(settings, val_files, senior, avoided)
        senior.require_template_takes([problem.messages for found in prepared.problems.values() for problem in found])
        draft.settle_validation(prepared.val_files)
        return prepared


def busy(run: RunFolder) -> str:
    return f"Another launch is training in {run.path}. Set another EXP_NAME."


def _check_dump_folders(settings: Settings) -> None:
    """verl writes STEP.jsonl into these."""
    inputs = data.entries(settings.data.train_files) + data.entries(settings.data.val_files or [])
    folders = [Path(name) for name in (settings.trainer.validation_data_dir, settings.trainer.rollout_data_dir) if name]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise TandemError("trainer.validation_data_dir and rollout_data_dir would overwrite each other's files.")
    for folder in folders:
        if folder.exists() and not folder.is_dir():
            raise TandemError(f"{folder} is a file, where samples are to be written into a folder.")
        for file in folder.glob("[0-9]*.jsonl"):
            require_no_input(file, inputs)


def _find_helpers(settings: Settings, run: RunFolder) -> dict[str, Model]:
    found = {role: resume.model_of(run, role, name).as_trained() for role, name in settings.helpers.items()}
    for model in found.values():
        require_tested_family(model)
    if settings.tandem.trains_verifier:
        own = settings.of_verifier()
        found[VERIFIER] = verifier = found[VERIFIER].with_thinking(False).with_template(own.tandem.chat_template)
        verifier.require_template_takes([ANY_CHAT])
        if own.rollout.max_model_len > (limit := verifier.config.get("max_position_embeddings", math.inf)):
            raise TandemError(
                f"VERIFIER_MAX_PROMPT and VERIFIER_MAX_RESPONSE come to {own.rollout.max_model_len} tokens, and "
                f"{verifier.name} holds {limit}. Lower them."
            )
    return found


def _require_room_for_teacher(settings: Settings, model: Model) -> None:
    room = model.config.get("max_position_embeddings", math.inf) - settings.data.max_response_length
    if settings.teacher_prompt_tokens > room:
        raise TandemError(
            f"A teacher's prompt may have {settings.teacher_prompt_tokens} tokens, and beside a response {model.name} "
            f"holds {room}. Set tandem.max_teacher_prompt={room}."
        )


def _shapes(names: dict[str, str], found: dict[str, Model], otherwise: Shape) -> dict[str, Shape]:
    """A dry run may not have found them."""
    return {
        role: Shape.of(found[role]) if found else DEFAULT_SHAPES.get(name, otherwise) for role, name in names.items()
    }


def _names(settings: Settings) -> dict[str, str]:
    return {"senior": settings.model.path} | (settings.team.juniors if settings.team else {})
