"""What the driver trains, read back from the run folder that the launcher described."""

from dataclasses import dataclass

from tandem_rlvr.core.settings import Settings
from tandem_rlvr.rewards.reward import Reward, rewards_of
from tandem_rlvr.runs.folder import RunFolder, models_of
from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.sampling.recipe import Recipe
from tandem_rlvr.tasks.environments.environment import Environment, environment_of
from tandem_rlvr.tasks.task import load_task
from tandem_rlvr.training.config.trees import plain, typed


@dataclass(frozen=True)
class Job:
    run: RunFolder
    settings: Settings
    model_folders: dict[str, str]  # by role
    recipe: Recipe
    reward: Reward
    validation_reward: Reward
    environment: Environment | None = None

    @classmethod
    def of(cls, run: RunFolder) -> "Job":
        """Load the run's recipe, task, rewards and environment. A file that has changed since the launch is refused."""
        description, (settings, recipe) = run.description(), settings_and_recipe(run)
        load_task(settings.tandem.task, (description["task"] or {}).get("sha256"))
        return cls(
            run,
            settings,
            {role: model["folder"] for role, model in models_of(description).items()},
            recipe,
            *rewards_of(settings, description["reward_sha256"], description["val_reward_sha256"]),
            environment_of(settings.tandem, (description.get("environment") or {}).get("sha256")),
        )


def settings_and_recipe(run: RunFolder) -> tuple[Settings, Recipe]:
    description = run.description()
    settings, file = typed(plain(description["settings"])), description["recipe"]
    return settings, find_recipe(file["path"], file["sha256"]) if file else find_recipe(settings.tandem.arm)
