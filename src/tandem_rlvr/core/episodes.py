"""Running a recipe on one problem, and checking the rows that it returns."""

import json
import math
import numbers
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.recipe import Cast, Recipe, Row
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.user_code import blaming

Group = Sequence[Row]


def is_mixed(group: Group) -> bool:
    """Whether its rewards differ, or a row has an advantage of its own. Only then does it give a gradient."""
    return len({row.reward for row in group}) > 1 or any(any(row.token_advantages) for row in group)


def is_informative(group: Group) -> bool:
    """What dynamic sampling keeps. Advantages are scaled by group, so shaping alone would drive a full update."""
    grades = [grade for row in group if (grade := row.response.grade) and grade.shaped and grade.reward == row.reward]
    return len({grade.correct for grade in grades}) > 1 if len(grades) == len(group) else is_mixed(group)


@dataclass(frozen=True)
class Episode:
    responses: Sequence[Response]  # all that was sampled, with those of the rows first
    rows: Sequence[Row]
    groups: Mapping[str, Group]  # those to train on, by a name that is unique in the step
    overlong_prompts: int = 0
    overlong_teacher_prompts: int = 0

    def with_mixed_groups_only(self) -> "Episode":
        return replace(self, groups={name: group for name, group in self.groups.items() if is_informative(group)})

    def with_rows(self, new: Mapping[int, Row]) -> "Episode":
        """`new` has replacements, by the `id` of their responses."""

        def replaced(rows: Sequence[Row]) -> list[Row]:
            return [new.get(id(row.response), row) for row in rows]

        return replace(self, rows=replaced(self.rows), groups={n: replaced(rows) for n, rows in self.groups.items()})

    def records(self, advantages: Mapping[int, float | list[float]]) -> Iterator[dict[str, Any]]:
        """A record for each response. `advantages` has those of the rows that were trained on, by seed."""
        names = {row.response.seed: name for name, group in self.groups.items() for row in group}
        rows = {row.response.seed: row for row in self.rows}
        for response in self.responses:
            record = response.record()
            if row := rows.get(response.seed):
                record |= {"reward": row.reward, "reward_parts": {**row.parts, **record["reward_parts"]}, **row.notes}
            if response.seed in advantages:
                record |= {"group": names[response.seed], "advantage": advantages[response.seed]}
            yield record


async def run_episode(recipe: Recipe, problem: Problem, cast: Cast, step: int, visit: int = 0) -> Episode:
    """`visit` counts the earlier episodes of this step on the same problem."""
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
    groups = defaultdict(list)
    for row in rows:
        if row.group is not None:
            groups[f"{problem.id}{f'#{visit}' if visit else ''}/{row.group}"].append(row)
            if row.teacher and cast.settings.distills:
                cast.show_teacher(row)
    for name, group in groups.items():
        # verl would give a lone row its raw reward as an advantage.
        if len(group) == 1 and group[0].advantage is None and not recipe.advantages:
            raise TandemError(
                f"The recipe {recipe.name} returned a group of one row, {name}, which has nothing to be compared "
                "with. Give such a row group=None, or leave it out."
            )
    in_rows = {row.response.seed for row in rows}
    others = sorted((each for each in cast.responses if each.seed not in in_rows), key=lambda each: each.seed)
    overlong = cast.overlong_prompts, cast.overlong_teacher_prompts
    return Episode([*(row.response for row in rows), *others], rows, dict(groups), *overlong)


def own_advantages(
    recipe: Recipe, episodes: Sequence[Episode], step: int, settings: Settings, state: dict[str, Any]
) -> dict[int, Row]:
    """What the recipe's `advantages` makes of a step's rows, by the `id` of their responses. It may change `state`."""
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


def diagnosis(recipe: Recipe, episodes: Sequence[Episode]) -> str | None:
    taught = [row for episode in episodes for group in episode.groups.values() for row in group]
    if 2 * sum(episode.overlong_teacher_prompts for episode in episodes) > len(taught):
        return "Most of the teacher's prompts are over tandem.max_teacher_prompt, so little is distilled. Raise that."
    with blaming(f"The diagnose of the recipe {recipe.name} failed"):
        return recipe.diagnose([row for episode in episodes for row in episode.rows])


async def _grade_for_diagnostics(problem: Problem, cast: Cast) -> None:
    """Only now, when the rows are settled, does the answer come back."""
    for response in cast.responses:
        response.problem = problem
    await cast.grade([each for each in cast.responses if problem.answer and each.role != "verify"])


def _faults(rows: Any, cast: Cast, recipe: Recipe) -> Iterator[str]:
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Row) for row in rows):
        yield f"{repr(rows)[:60]}, where a list of Row is needed"
    unused = set(map(id, cast.responses))
    for row in rows:
        if id(row.response) not in unused:
            yield "a response twice, or one that cast.write did not give it in this episode"
        unused.remove(id(row.response))
        if row.group is not None and row.response.tokenizer is not cast.tokenizer:
            trains_two = cast.settings.tandem.trains_verifier
            yield (
                f"a response to train on that is not the {cast.trains}'s"
                if trains_two
                else "a helper's response to train on"
            )
        if row.teacher and not recipe.token_loss:
            yield "a row with a teacher, though it has no `token_loss`"
        yield from _row_faults(row)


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
    if not all(_is_finite(weight) and weight >= 0 for weight in set(row.token_weights)):
        yield "a weight that is negative or no finite number"
    if taken := row.notes and sorted(row.notes.keys() & row.response.record().keys()):
        yield f"a note named {taken[0]!r}, which is a key of the record itself"
    try:
        json.dumps(dict(row.notes), allow_nan=False)
    except (TypeError, ValueError) as error:
        yield f"notes that are not JSON ({error})"


def _is_finite(value: object) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
