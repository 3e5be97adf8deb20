"""A step's rows as verl's queue holds them: their keys and fields, their mini-batches, and the padding of those."""

import math
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Problem
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.rows import Group, Row, is_mixed
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.training.config.checks import NEEDS_PLAIN_LOSS

SENIOR_MASK, IS_PADDING = "tandem_senior_mask", "tandem_is_padding"
TEACHER_PROMPT, NO_TEACHER = "tandem_teacher_prompt", -1  # a field, and its one id in a row that has none
MOST_WEIGHTS = 8  # distinct ones in a step, each of which takes the loss once more


def mask_of_weight(position: int) -> str:
    """Return the name of the field that marks the tokens with the step's largest weight, its second largest,
    and so on.
    """
    return f"tandem_weight_mask_{position}"


def _evenly(groups: Sequence[list[str]], count: int) -> list[list[str]]:
    """Deal whole groups into `count` parts of nearly equal size. A group goes to the part that holds its middle row."""
    parts: list[list[str]] = [[] for _ in range(count)]
    ends = list(accumulate(map(len, groups)))
    for group, end in zip(groups, ends, strict=True):
        parts[(2 * end - len(group)) * count // (2 * ends[-1])] += group
    return [part for part in parts if part]


class Batch:
    """The rows of one step. A mini-batch is whole groups in data order, whatever the ranks and whatever ended first."""

    def __init__(self, groups: Mapping[str, Group], settings: Settings, ranks: int) -> None:
        self.settings, self.ranks = settings, ranks
        self.rows: dict[str, Row] = {}  # by key, padding included
        self.padding: set[str] = set()
        self._name = uuid.uuid4().hex
        self._groups = {name: [self._add(row) for row in group] for name, group in groups.items()}
        self.weights = sorted({w for row in self.rows.values() for w in set(row.token_weights) if w}, reverse=True)
        self.is_weighted = self.weights not in ([], [1])
        self.trains_on_junior = any(
            weight and not by_senior
            for row in self.rows.values()
            for weight, by_senior in zip(row.token_weights, row.response.senior_mask, strict=True)
        )
        if self.is_weighted and not settings.can_weigh_tokens:
            raise TandemError(f"A row with weights other than 0 and 1 {NEEDS_PLAIN_LOSS}")
        if len(self.weights) > MOST_WEIGHTS:
            raise TandemError(
                f"A step's rows have {len(self.weights)} distinct weights, over the limit of {MOST_WEIGHTS}."
            )
        self.mini_batches = self._padded(self._dealt())

    def _add(self, row: Row) -> str:
        key = f"{self._name}_{len(self.rows)}_0"  # verl gives rows that share the middle number one advantage
        self.rows[key] = row
        return key

    def _dealt(self) -> list[list[str]]:
        groups = list(self._groups.values())
        if limit := self.settings.tandem.mini_batch_rows:
            by_role = defaultdict(list)
            for keys in groups:
                role = self.rows[keys[0]].response.role if self.settings.tandem.one_role_per_update else None
                by_role[role].append(keys)
            return [part for own in by_role.values() for part in _evenly(own, math.ceil(sum(map(len, own)) / limit))]
        count = min(len(groups), self.settings.data.train_batch_size // self.settings.actor.ppo_mini_batch_size)
        cuts = [len(groups) * number // count for number in range(count + 1)]
        return [[key for group in groups[start:end] for key in group] for start, end in pairwise(cuts)]

    def _padded(self, mini_batches: list[list[str]]) -> list[list[str]]:
        """Pad the mini-batches with blank rows to one size, which each rank's micro-batches divide, as verl requires.

        verl's own padding would copy our further fields at the wrong length.
        """
        actor, rollout = self.settings.actor, self.settings.rollout
        micro = (actor.ppo_micro_batch_size_per_gpu or 1, rollout.log_prob_micro_batch_size_per_gpu or 1)
        unit = self.ranks * (1 if actor.use_dynamic_bsz else math.lcm(*micro))
        size = math.ceil(max(map(len, mini_batches)) / unit) * unit
        blank = Row(Response([0], 0, [0], [0], [0.0], problem=Problem("", 0, [], "", ""), text=""), reward=0.0)
        for keys in mini_batches:
            added = [self._add(blank) for _ in range(size - len(keys))]
            self._groups |= {key: [key] for key in added}
            self.padding.update(added)
            keys += added
        return mini_batches

    @property
    def may_skip_equal_groups(self) -> bool:
        """Whether groups with equal rewards can skip the update.

        They can only if each token's loss is a multiple of its advantage.
        """
        settings, actor = self.settings, self.settings.actor
        other_terms = actor.use_kl_loss or actor.entropy_coeff or actor.calculate_sum_pi_squared or settings.distills
        return settings.tandem.savings and settings.loss_is_plain and actor.use_dynamic_bsz and not other_terms

    def keys_with_a_gradient(self) -> list[str]:
        """Return the keys of the mixed groups, and of enough others to divide among the ranks.

        At least one group is kept.
        """
        chosen = {name for name, keys in self._groups.items() if is_mixed([self.rows[key] for key in keys])}
        for name in self._groups:
            if chosen and not sum(len(self._groups[each]) for each in chosen) % self.ranks:
                break
            chosen.add(name)
        return [key for name, keys in self._groups.items() if name in chosen for key in keys]

    def token_weights(self, key: str) -> torch.Tensor:
        return torch.tensor(self.rows[key].token_weights, dtype=torch.float32 if self.is_weighted else torch.long)

    def fields(self) -> dict[str, dict[str, Any]]:
        """Return each row's fields by its key.

        verl normalises rewards within a `uid`. Its loss applies `response_mask`, and divides by the sum of `loss_mask`.
        """
        return {key: {"uid": name, **self._fields(key)} for name, keys in self._groups.items() for key in keys}

    def _fields(self, key: str) -> dict[str, Any]:
        row, weights = self.rows[key], self.token_weights(key)
        response, scores = row.response, torch.zeros(len(weights))
        scores[-1] = row.reward
        input_ids = torch.tensor(response.prompt_ids + response.token_ids)
        fields = {
            "prompts": torch.tensor(response.prompt_ids),
            "responses": torch.tensor(response.token_ids),
            "input_ids": input_ids,
            "position_ids": torch.arange(len(input_ids)),
            "response_mask": (weights > 0).long(),
            "loss_mask": weights,
            "rollout_log_probs": torch.tensor(response.logprobs, dtype=torch.float32),
            "rm_scores": scores,
            "num_turns": response.handoffs + 2,
        }
        if self.is_weighted:
            fields |= {mask_of_weight(number): (weights == weight).long() for number, weight in enumerate(self.weights)}
        if self.trains_on_junior:
            fields[SENIOR_MASK] = torch.tensor(response.senior_mask)
        if self.settings.distills:
            fields[TEACHER_PROMPT] = torch.tensor(response.teacher_prompt_ids or [NO_TEACHER])
        if self.padding:
            fields[IS_PADDING] = torch.tensor([int(key in self.padding)])
        return fields

    def tags(self, keys: Sequence[str], step: int) -> list[dict[str, Any]]:
        """Return the rows' tags, which are what verl reads of a row without fetching it."""
        versions = {"global_steps": step, "min_global_steps": step - 1, "max_global_steps": step - 1}
        lengths = {
            key: (len(self.rows[key].response.prompt_ids), len(self.rows[key].response.token_ids)) for key in keys
        }
        return [
            {"status": "success", "is_padding": key in self.padding, **versions}
            | {"prompt_len": prompt, "response_len": response, "seq_len": prompt + response}
            for key, (prompt, response) in lengths.items()
        ]
