"""Every check that loads no weights. A launch and a dry run go through the same ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import require_no_input, require_unlocked
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.stray_variables import check_environment
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.models.families import require_tested_family
from tandem_rlvr.models.model import ANY_CHAT, Model, is_sent_text, require_same_network, require_same_token_ids
from tandem_rlvr.models.shapes import DEFAULT_SHAPES, Shape
from tandem_rlvr.rewards.reward import Reward, rewards_of
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.sampling.text_junior import require_same_thinking
from tandem_rlvr.stack import environment as installation
from tandem_rlvr.stack import hardware
from tandem_rlvr.tasks.environments import launch_check
from tandem_rlvr.tasks.environments.environment import Environment
from tandem_rlvr.tasks.environments.openenv import ServerUnavailable
from tandem_rlvr.tasks.own import OwnTask
from tandem_rlvr.tasks.task import isolation, load_task
from tandem_rlvr.training.config import checks, idle, roles
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.config.trees import flattened
from tandem_rlvr.training.launch import building, data, fit, hardware_checks, overlap, pace, resume
from tandem_rlvr.training.launch.engine_choice import engine_for, must_share_gpus
from tandem_rlvr.training.launch.footprint import Footprint

# A dry run takes this for the size of a model that a recipe has yet to build, which is a tiny one.
SHAPE_OF_UNBUILT = Shape(3, 64, 192, 64, 64, 128, tied=False, normalises_heads=True)


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start. The plan of a dry run may lack its models or its problems."""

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
    role_models: dict[str, Model]  # those of the recipe's further roles
    task: OwnTask | None
    environment: Environment | None
    footprint: Footprint
    draft: Draft
    is_waiting_for_rows: bool  # then its length is not settled

    @property
    def duration(self) -> pace.Duration | None:
        settings = self.settings
        # Only a recipe that samples one group for each problem has a length that can be foreseen.
        writes_once = not (self.recipe.file or settings.roles or settings.tandem.label_free or self.recipe.build_rows)
        # A set that is not built yet is taken to hold out as many problems as DeepScaleR does.
        problems = len(self.data.problems["validation"]) if self.data else settings.tandem.most_held_out
        return pace.duration(self.footprint, self.run.metrics() if self.run.has_begun() else [], writes_once, problems)

    def with_rows(self, count: int) -> "Plan":
        self.draft.settle_length(count)
        return replace(self, settings=self.draft.settings(), is_waiting_for_rows=False)


class Preflight:
    """Checks a run.

    A dry run may be on a login node, so it only remarks on what the machine that trains may well have.
    """

    def __init__(self, dry: bool, downloads: bool = False) -> None:
        """Prepare the checks.

        With `downloads`, a dry run also fetches and builds what a launch would, for `tandem fetch`.
        """
        self.dry, self.downloads = dry, downloads or not dry
        self.remarks: list[str] = []

    def plan(self, recipe_name: str, overrides: Sequence[str]) -> Plan:
        recipe = find_recipe(recipe_name)
        check_environment(
            "train", "eval all" if self.dry and self.downloads else None, roles.variables_to_watch(recipe)
        )
        draft = Draft(recipe, overrides)
        settings = draft.settings()
        checks.check_settings(settings, recipe, draft.defaults)
        for step in range(settings.trainer.total_training_steps if recipe.trains else 0):
            recipe.role_at(step + 1, settings)  # A fault at a late step should show now.
        if draft.environment:
            checks.check_environment_rewards(settings, draft.environment)
        idle.point_out(draft.asked, settings)
        draft.run.require_ours()
        _check_dump_folders(settings)
        gpus = self._check_machine(settings)
        reward, validation_reward = rewards_of(settings)
        task, is_unbuilt = load_task(settings.tandem.task), self._lacks_built_defaults(draft)
        models = {} if is_unbuilt else self._find_models(draft, recipe)
        role_models = _find_role_models(settings, draft.run, models["senior"]) if models else {}
        shapes = _shapes(_names(settings), models, SHAPE_OF_UNBUILT)
        role_shapes = _shapes(
            {name: role.model for name, role in settings.roles.items()}, role_models, shapes["senior"]
        )
        engine, engine_reason = engine_for(draft, models, shapes, gpus)
        further_trained = {role: role_shapes[role] for role in settings.further_trained}
        draft.settle_models(engine, shapes["senior"], *further_trained.values())
        if any(shape.linear for shape in (*shapes.values(), *role_shapes.values())):
            draft.require_bfloat16_engines()
        if must_share_gpus(draft, shapes["senior"], gpus):
            draft.share_gpus()
        for shape in (shapes["senior"], *further_trained.values()):
            checks.check_trainable(settings, shape)
        prepared = None if is_unbuilt else self._read_problems(draft, models.get("senior"))
        for junior in _sent_text(models):
            junior.require_template_takes(_chats(prepared) if prepared else [ANY_CHAT])
        rows = (
            building.rows_begun_with(draft.run) if recipe.build_rows else prepared and len(prepared.problems["train"])
        )
        if rows:
            draft.settle_length(rows)
        elif recipe.build_rows and self.dry:
            self.remarks.append("Not checked: the rows that the first launch builds, and so the steps in an epoch.")

        settings = draft.settings()
        checks.check_settings(settings, recipe, draft.defaults)
        in_engines = [role_models[role] for role in (*further_trained, *settings.served_roles) if role_models]
        checks.check_sharding(settings, [*models.values(), *in_engines])
        with self._on_this_machine():
            if settings.device == "gpu":
                hardware_checks.check_gpu_count(settings, gpus)
                hardware_checks.check_gpu_precision(settings, gpus)
        with self._on_this_machine():  # before the estimate, or the memory that the other holds would get the blame
            require_unlocked(draft.run.path / ".lock", busy(draft.run))
        layers = {}
        with self._on_this_machine():
            runs_code = ["code"] if draft.environment and draft.environment.runs_code else []
            layers = isolation([*(prepared.tasks if prepared else ()), *runs_code])
        environment = self._tried_environment(draft, prepared, models.get("senior"))
        prompt = (
            prepared.longest_prompt(models["senior"])
            if prepared and not recipe.build_rows and not environment
            else settings.data.max_prompt_length
        )
        senior, *juniors = shapes.values()
        served = {role: role_shapes[role] for role in settings.served_roles}
        footprint = Footprint(settings, senior, juniors, prompt, served, further_trained, recipe.senior_role)
        return Plan(
            recipe=recipe,
            settings=settings,
            run=draft.run,
            reward=reward,
            validation_reward=validation_reward,
            models=models,
            data=prepared,
            engine_reason=engine_reason,
            gpus=gpus,
            needs=fit.needs(footprint, gpus),
            isolation=layers,
            role_models=role_models,
            task=task,
            environment=environment,
            footprint=footprint,
            draft=draft,
            is_waiting_for_rows=not rows,
        )

    @contextmanager
    def _on_this_machine(self) -> Iterator[None]:
        try:
            yield
        except TandemError as error:
            if not self.dry:
                raise
            self.remarks.append(f"A launch here would stop: {error}")

    def _tried_environment(
        self, draft: Draft, prepared: data.RunData | None, senior: Model | None
    ) -> Environment | None:
        """Try the run's environment on some of its problems. A dry run does not wait for a server."""
        environment, limit = draft.environment, draft.settings().data.max_prompt_length
        if not (environment and prepared and senior):
            return environment
        environment = replace(environment, waits_for_server=not self.dry)
        try:
            return launch_check.checked(environment, prepared.problems["train"], senior, limit)
        except ServerUnavailable as error:
            if not self.dry:
                raise
            self.remarks.append(f"A launch here would stop: {error}")
            return environment

    def _check_machine(self, settings: Settings) -> list[hardware.Gpu]:
        """Return the GPUs that the run may use."""
        gpus = []
        with self._on_this_machine():
            if settings.device == "gpu":
                gpus = hardware.usable_gpus()
                if not gpus:
                    hardware_checks.check_gpu_count(settings, gpus)
            hardware_checks.check_cluster(settings)
            installation.require_stack(settings.device)
        if self.dry:
            installation.require_packages()
        return gpus

    def _lacks_built_defaults(self, draft: Draft) -> bool:
        """Build the missing models and files that the recipe supplies. A dry run builds none, and then returns True."""
        in_use = {str(value) for _, value in flattened(draft.settings().as_tree())}
        lacking = [each for name, each in draft.on_demand.items() if name in in_use and not each.path.exists()]
        for awaited in draft.awaited if self.dry else ():
            self.remarks.append(f"Not counted: making {awaited.path} from {awaited.stand_in}, at the first launch.")
        for awaited in draft.awaited if self.downloads else ():
            if awaited.fetch:
                awaited.fetch()
        if lacking and self.dry:
            self.remarks.append("Not checked: the recipe's own models and problems, which the first launch builds.")
            return True
        for each in lacking:
            each.build()
        return False

    def _find_models(self, draft: Draft, recipe: Recipe) -> dict[str, Model]:
        """Find the senior and its juniors.

        The result is empty only in a dry run that cannot reach models whose shapes it knows.
        """
        settings, run = draft.settings(), draft.run
        names = _names(settings)
        try:
            senior = resume.model_of(run, "senior", names["senior"])
            senior = senior.with_template(settings.tandem.chat_template, settings.tandem.stop_at)
        except TandemError as error:
            if self.downloads or not set(names.values()) <= DEFAULT_SHAPES.keys():
                raise
            self.remarks.append(f"Not checked: the model, and the lengths of the prompts. {error}")
            return {}
        require_tested_family(senior)
        models = {"senior": (senior := senior.with_thinking(settings.tandem.thinking))}
        is_one_model = len(set(names.values())) == 1
        for role in list(names)[1:]:
            models[role] = senior if is_one_model else resume.model_of(run, role, names[role]).as_junior_of(senior)
            require_tested_family(models[role])
        for model in models.values():
            if is_sent_text(model, senior):
                _require_text_will_do(senior, model, draft, recipe)
            else:
                require_same_token_ids(senior, model)
            model.require_context(settings.rollout.max_model_len)
        if settings.distills:
            _require_room_for_teacher(settings, senior)
        if settings.team and settings.team.schedule.name == "word":
            _ = Vocabulary(senior.tokenizer).word_starts  # which refuses a tokenizer that marks none
        if settings.team and settings.team.refresh_every:
            require_same_network(senior, models["junior"])
            resume.require_refreshed_junior(run, settings)
        return models

    def _read_problems(self, draft: Draft, senior: Model | None) -> data.RunData | None:
        settings, val_files = draft.settings(), data.validation_files(draft)
        entries = data.entries(settings.data.train_files) + data.entries(val_files or [])
        entries += data.entries(settings.tandem.test_files or [])
        unbuilt = [] if self.downloads else sorted(set(filter(data.is_unbuilt, entries)))
        if unbuilt:
            self.remarks.append(f"Not checked: {', '.join(unbuilt)}, which `tandem fetch` or the first launch builds.")
        if unbuilt or not senior:
            data.read_built(settings, val_files)
            draft.settle_validation(val_files)
            return None
        if not (prepared := resume.problems_begun_with(draft)):
            avoided = overlap.benchmarks_to_avoid(settings, draft.run, may_build=self.downloads)
            prepared = data.prepare(settings, val_files, senior, avoided)
        senior.require_template_takes(_chats(prepared))
        draft.settle_validation(prepared.val_files)
        return prepared


def busy(run: RunFolder) -> str:
    return f"Another launch is training in {run.path}. Set another EXP_NAME."


def _check_dump_folders(settings: Settings) -> None:
    """Refuse folders for verl's dumps of samples in which its files STEP.jsonl would overwrite an input, or
    each other.
    """
    inputs = data.entries(settings.data.train_files) + data.entries(settings.data.val_files or [])
    folders = [Path(name) for name in (settings.trainer.validation_data_dir, settings.trainer.rollout_data_dir) if name]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise TandemError("trainer.validation_data_dir and rollout_data_dir would overwrite each other's files.")
    for folder in folders:
        if folder.exists() and not folder.is_dir():
            raise TandemError(f"{folder} is a file, where samples are to be written into a folder.")
        for file in folder.glob("[0-9]*.jsonl"):
            require_no_input(file, inputs)


def _chats(prepared: data.RunData) -> list[Messages]:
    return [problem.messages for found in prepared.problems.values() for problem in found]


def _sent_text(models: dict[str, Model]) -> list[Model]:
    return [model for model in models.values() if is_sent_text(model, models["senior"])]


def _require_text_will_do(senior: Model, junior: Model, draft: Draft, recipe: Recipe) -> None:
    """Refuse a run in which a junior with a tokenizer of its own would need the senior's token ids."""
    team = draft.settings().team
    for needs_ids, what in (
        (not recipe.takes_turns, f"the junior of {recipe.name} reads the senior's ids, and takes no turns"),
        (team and team.refresh_every, "JUNIOR_REFRESH would give it the senior's weights"),
        (draft.environment and draft.environment.tools, "it would not be shown the tools in the senior's format"),
    ):
        if needs_ids:
            raise TandemError(
                f"The tokenizers of {senior.name} and {junior.name} differ, so the junior has to be sent text, but "
                f"{what}. Choose a junior with the senior's tokenizer."
            )
    require_same_thinking(senior, junior)


def _find_role_models(settings: Settings, run: RunFolder, senior: Model) -> dict[str, Model]:
    """Find and check the model of each further role."""
    found = {}
    for name, role in settings.roles.items():
        found[name] = model = resume.model_of(run, name, role.model).in_role(role, senior)
        require_tested_family(model)
        if role.kind == "frozen":
            require_same_token_ids(senior, model)
            model.require_context(settings.rollout.max_model_len)
            continue
        model.require_template_takes([ANY_CHAT])
        is_trained, limit = role.kind == "trained", model.context_tokens
        needed = (
            settings.of_role(name).rollout.max_model_len
            if is_trained
            else (role.max_prompt or 0) + (role.max_response or 0)
        )
        if needed > limit:
            raise TandemError(
                f"{name.upper()}_MAX_PROMPT and {name.upper()}_MAX_RESPONSE come to {needed} tokens, and {model.name} "
                f"holds {limit}. Lower them."
            )
    return found


def _require_room_for_teacher(settings: Settings, model: Model) -> None:
    room = model.context_tokens - settings.data.max_response_length
    if settings.teacher_prompt_tokens > room:
        raise TandemError(
            f"A teacher's prompt may have {settings.teacher_prompt_tokens} tokens, and beside a response {model.name} "
            f"holds {room}. Set tandem.max_teacher_prompt={room}."
        )


def _shapes(names: dict[str, str], found: dict[str, Model], otherwise: Shape) -> dict[str, Shape]:
    """Return the shape of each role's model. If a dry run has not found the models, it goes by their names."""
    return {
        role: Shape.of(found[role]) if found else DEFAULT_SHAPES.get(name, otherwise) for role, name in names.items()
    }


def _names(settings: Settings) -> dict[str, str]:
    return {"senior": settings.model.path} | (settings.team.juniors if settings.team else {})
