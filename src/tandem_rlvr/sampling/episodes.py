"""A training episode: running a recipe on one problem, and checking the rows that it returns."""

import json
import math
import numbers
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.rows import Group, Row, is_informative
from tandem_rlvr.core.seeds import rollout_seed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming
from tandem_rlvr.sampling.cast import Cast, Seeds
from tandem_rlvr.sampling.loop import EpisodeToRun
from tandem_rlvr.sampling.recipe import Recipe, StepSummary
from tandem_rlvr.tasks.environments.environment import Environment


@dataclass(frozen=True)
class Episode:
    """What one training episode sampled, and the rows that the recipe made of it."""

    responses: Sequence[Response]  # all that was sampled, with those of the rows first
    rows: Sequence[Row]
    groups: Mapping[str, Group]  # those to train on, by a name that is unique in the step
    overlong_prompts: int = 0
    overlong_teacher_prompts: int = 0
    environment_fault: str | None = None  # the reason why the episode has no responses, if its environment failed

    def with_mixed_groups_only(self) -> "Episode":
        return replace(self, groups={name: group for name, group in self.groups.items() if is_informative(group)})

    def with_rows(self, new: Mapping[int, Row]) -> "Episode":
        """Return the episode with some rows replaced. `new` has the new rows, by the `id()` of their responses."""

        def replaced(rows: Sequence[Row]) -> list[Row]:
            return [new.get(id(row.response), row) for row in rows]

        return replace(self, rows=replaced(self.rows), groups={n: replaced(rows) for n, rows in self.groups.items()})

    def records(self, advantages: Mapping[int, float | list[float]]) -> Iterator[dict[str, Any]]:
        """Yield a record for each response. `advantages` has those of the rows that were trained on, by seed."""
        names = {row.response.seed: name for name, group in self.groups.items() for row in group}
        rows = {row.response.seed: row for row in self.rows}
        for response in self.responses:
            record = response.record()
            if row := rows.get(response.seed):
                record |= {"reward": row.reward, "reward_parts": {**row.parts, **record["reward_parts"]}, **row.notes}
            if response.seed in advantages:
                record |= {"group": names[response.seed], "advantage": advantages[response.seed]}
            yield record


def training_episode(
    recipe: Recipe,
    settings: Settings,
    problem: Problem,
    step: int,
    visit: int = 0,
    environment: Environment | None = None,
) -> EpisodeToRun:
    """Describe the recipe's episode on a problem. `visit` counts this step's earlier episodes on the same problem."""
    run_seed, n = settings.tandem.seed, settings.rollout.n
    first = [rollout_seed(run_seed, step, problem.id, visit * n + sample) for sample in range(n)]
    return EpisodeToRun(
        problem.without_answer() if settings.hides_answers else problem,
        Seeds(first, ("episode", run_seed, step, problem.id, visit)),
        settings.training_sampling,
        partial(_play, recipe, problem, step, visit),
        recipe.role_at(step, settings),
        environment.seeded(run_seed, step, problem.id, visit) if environment else None,
        lambda fault: Episode([], [], {}, environment_fault=str(fault)),
    )


async def _play(recipe: Recipe, problem: Problem, step: int, visit: int, cast: Cast) -> Episode:
    with blaming(f"The recipe {recipe.name} failed on {problem.id}"):
        returned = await recipe.episode(cast.problem, cast, step)
    if fault := next(_faults(returned, cast, recipe), None):
        raise TandemError(f"On {problem.id}, the recipe {recipe.name} returned {fault}.")
    if cast.settings.hides_answers:
        await _grade_for_diagnostics(problem, cast)
    rows = [
        replace(row, reward=float(row.reward), parts={name: float(value) for name, value in row.parts.items()})
        for row in returned
    ]
    groups, untaught = defaultdict(list), 0
    for row in rows:
        if row.group is not None:
            groups[f"{problem.id}{f'#{visit}' if visit else ''}/{row.group}"].append(row)
            if row.teacher and cast.settings.distills:
                untaught += not _show_teacher(row, cast.settings)
    for name, group in groups.items():
        # verl would give a lone row its raw reward as an advantage.
        if len(group) == 1 and group[0].advantage is None and not recipe.advantages:
            raise TandemError(
                f"The recipe {recipe.name} returned a group of one row, {name}, which has nothing to be compared "
                "with. Give such a row group=None, or leave it out."
            )
    in_rows = {row.response.seed for row in rows}
    others = sorted((each for each in cast.responses if each.seed not in in_rows), key=lambda each: each.seed)
    return Episode([*(row.response for row in rows), *others], rows, dict(groups), cast.overlong_prompts, untaught)


def _show_teacher(row: Row, settings: Settings) -> bool:
    """Give the row's response its teacher's prompt, and return True. A row whose prompt is too long does without."""
    assert row.response.tokenizer and row.teacher
    (ids,) = row.response.tokenizer.prompt_ids([row.teacher])
    fits = len(ids) <= settings.teacher_prompt_tokens
    row.response.teacher_prompt_ids = ids if fits else None
    return fits


def own_advantages(
    recipe: Recipe, episodes: Sequence[Episode], step: int, settings: Settings, state: dict[str, Any]
) -> dict[int, Row]:
    """Return the rows that the recipe's `advantages` makes, by the `id()` of their responses. It may change `state`."""
    if not recipe.advantages:
        return {}
    groups = [group for episode in episodes for group in episode.groups.values()]
    with blaming(f"The advantages of the recipe {recipe.name} failed"):
        rows = list(recipe.advantages(groups, step, settings, state))
        json.dumps(state, allow_nan=False)  # now, and not at a save that may be hours away
    given = [id(row.response) for group in groups for row in group]
    if [isinstance(row, Row) and row.advantage is not None and id(row.response) for row in rows] != given:
        raise TandemError(f"The advantages of {recipe.name} must return all its rows in order, each with an advantage.")
    if fault := next((fault for row in rows for fault in _row_faults(row)), None):
        raise TandemError(f"The advantages of the recipe {recipe.name} returned {fault}.")
    return dict(zip(given, rows, strict=True))


def summary_of_step(recipe: Recipe, episodes: Sequence[Episode]) -> StepSummary:
    """Return what the recipe says of a step's rows. A step in which the teacher saw few rows has that as its fault."""
    summary = recipe.summary_of([row for episode in episodes for row in episode.rows])
    trained = [row for episode in episodes for group in episode.groups.values() for row in group]
    if 2 * sum(episode.overlong_teacher_prompts for episode in episodes) > len(trained):
        fault = "Most of the teacher's prompts are over tandem.max_teacher_prompt, so little is distilled. Raise that."
        return replace(summary, fault=fault)
    return summary


async def _grade_for_diagnostics(problem: Problem, cast: Cast) -> None:
    """Give a label-free episode's responses their true grades.

    Its rewards are settled by now, so the answer cannot leak.
    """
    for response in cast.responses:
        response.problem = problem
    await cast.grade([each for each in cast.responses if problem.can_be_graded and each.role != "verify"])


def _faults(rows: Any, cast: Cast, recipe: Recipe) -> Iterator[str]:
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Row) for row in rows):
        yield f"{repr(rows)[:60]}, where a list of Row is needed"
    if len({response.seed for response in cast.responses}) < len(cast.responses):
        yield "responses that share a `seed`, which is also their id. Give each call of cast.write its own"
    unused = set(map(id, cast.responses))
    for row in rows:
        if id(row.response) not in unused:
            yield "a response twice, or one that cast.write did not give it in this episode"
        unused.remove(id(row.response))
        if row.group is not None:
            yield from _training_faults(row, cast, recipe)
        if row.teacher and not recipe.token_loss:
            yield "a row with a teacher, though it has no `token_loss`"
        yield from _row_faults(row)


def _training_faults(row: Row, cast: Cast, recipe: Recipe) -> Iterator[str]:
    """Yield the reasons why the model that learns in this step cannot be trained on the row."""
    senior, junior = row.response.writers
    if not senior and junior not in cast.roles:
        yield "a helper's response to train on"
    if (senior or recipe.senior_role) != cast.trains:  # A frozen role writes in the first trained role's tokens.
        yield f"a response to train on that is not the {cast.trains}'s"
    if row.teacher and cast.trains != recipe.senior_role:
        yield f"a row of the {cast.trains}'s with a teacher, which only the first Trained() has"
    if senior and row.response.temperature != cast.settings.rollout.temperature:
        yield (
            f"a response to train on that was sampled at temperature {row.response.temperature}. The trainer computes "
            f"its probabilities at ROLLOUT_TEMP={cast.settings.rollout.temperature}, so give it group=None"
        )


def _row_faults(row: Row) -> Iterator[str]:
    tokens = len(row.response.token_ids)
    if not _is_finite(row.reward):
        yield f"the reward {repr(row.reward)[:60]}, which is no finite number"
    if not all(map(_is_finite, row.token_advantages)):
        yield f"the advantage {repr(row.advantage)[:60]}, which is no finite number"
    if row.advantage is not None and len(row.token_advantages) != tokens:
        yield f"{len(row.token_advantages)} advantages for a response of {tokens} tokens"
    if not all(map(_is_finite, row.parts.values())):
        yield f"the parts {repr(row.parts)[:60]}, of which one is no finite number"
    if row.weights is not None and len(row.weights) != tokens:
        yield f"{len(row.weights)} weights for a response of {tokens} tokens"
    elif not all(_is_finite(weight) and weight >= 0 for weight in set(row.token_weights)):
        yield "a weight that is negative or no finite number"
    if taken := row.notes and sorted(row.notes.keys() & row.response.record().keys()):
        yield f"a note named {taken[0]!r}, which is a key of the record itself"
    try:
        json.dumps(dict(row.notes), allow_nan=False)
    except (TypeError, ValueError) as error:
        yield f"notes that are not JSON ({error})"


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
