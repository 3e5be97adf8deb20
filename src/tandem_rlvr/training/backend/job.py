"""What the driver trains, read back from the run folder that the launcher described."""

from dataclasses import dataclass

from tandem_rlvr.core.recipe import Recipe
from tandem_rlvr.core.runs import RunFolder
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.recipes.loading import find_recipe
from tandem_rlvr.tasks.rewards import Reward, rewards_of
from tandem_rlvr.training.config.trees import plain, typed


@dataclass(frozen=True)
class Job:
    run: RunFolder
    settings: Settings
    model_folders: dict[str, str]  # senior and junior
    recipe: Recipe
    reward: Reward
    validation_reward: Reward

    @classmethod
    def of(cls, run: RunFolder) -> "Job":
        """A user's recipe or reward that has changed since the launcher checked it is refused."""
        description = run.description()
        settings, file = typed(plain(description["settings"])), description["recipe"]
        return cls(
            run,
            settings,
            {role: model["folder"] for role, model in description["models"].items()},
            find_recipe(file["path"], file["sha256"]) if file else find_recipe(settings.tandem.arm),
            *rewards_of(settings, description["reward_sha256"], description["val_reward_sha256"]),
        )
