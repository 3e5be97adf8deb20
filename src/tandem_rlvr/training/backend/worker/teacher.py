"""A recipe's teacher: the starting weights, which read each response after a prompt of their own.

Its logits would be vocabulary x micro-batch. So it keeps its last hidden states, and its output layer is applied only
once the student's likeliest tokens are known, a block of rows at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from verl.utils.metric import AggregationType, Metric
from verl.workers.utils.padding import no_padding_2_padding

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.models.update import LOGIT_BLOCK_ROWS
from tandem_rlvr.training.backend.batch import NO_TEACHER, TEACHER_PROMPT
from tandem_rlvr.training.backend.worker.logprobs import TokenScores

DISTILL_LOSS = "distill_loss"  # among the model's outputs, and among the metrics
MOST_MASS = -1e-7  # the log of what the likeliest tokens may hold together, so that a remainder is left
MOST_RATIO = 2.0  # of a token's probability now to that when the step began
Reading = tuple[torch.Tensor, torch.Tensor]  # a sequence, and the mask of the response that it ends with


@dataclass(frozen=True)
class TeacherStates:
    """What the teacher computed for one micro-batch."""

    masks: list[torch.Tensor]  # for each row, the tokens of its response that are taught
    hidden: torch.Tensor  # before each of those
    head: tuple[torch.Tensor, torch.Tensor | None]  # the output layer's weight and bias, for the tokenizer's ids

    @torch.no_grad()
    def logprobs(self, token_ids: torch.Tensor, temperatures: torch.Tensor) -> torch.Tensor:
        blocks = zip(*(each.split(LOGIT_BLOCK_ROWS) for each in (self.hidden, token_ids, temperatures)), strict=True)
        linear = torch.nn.functional.linear
        return torch.cat([TokenScores.apply(linear(hidden, *self.head), *rest, False)[0] for hidden, *rest in blocks])


def with_remainder(logprobs: torch.Tensor) -> torch.Tensor:
    """Add a last column with the log-probability of all other tokens together."""
    mass = logprobs.logsumexp(1, keepdim=True).clamp(max=MOST_MASS)
    return torch.cat([logprobs, mass.expm1().neg().log()], dim=1)


class Teacher:
    def __init__(self, engine: Any, token_loss: Callable[..., torch.Tensor], settings: Settings) -> None:
        self.engine, self.token_loss, self.settings = engine, token_loss, settings
        self._checksum = self._summed_weights()

    def require_intact(self) -> None:
        if self._summed_weights() != self._checksum:
            raise TandemError("The teacher's weights have changed, and no longer equal the starting ones.")

    def _summed_weights(self) -> list[float]:
        return [float(weight.detach().to_local().sum()) for weight in self.engine.module.parameters()]

    @torch.no_grad()
    def read(self, micro_batch: Any, most_on_any_rank: Callable[[int], int]) -> TeacherStates:
        masks, readings = [], []
        rows = (micro_batch[name].unbind() for name in (TEACHER_PROMPT, "responses", "response_mask"))
        for prompt, response, mask in zip(*rows, strict=True):
            masks.append(mask * (is_taught := int(prompt[0] != NO_TEACHER)))
            readings += [(torch.cat([prompt, response]), mask)] * is_taught
        passes = _packed(readings, self.settings.actor.ppo_max_token_len_per_gpu)
        nothing = [(masks[0].new_zeros(2), masks[0].new_zeros(1))]  # ranks must make equally many passes
        passes += [nothing] * (most_on_any_rank(max(1, len(passes))) - len(passes))
        module, seen, hidden = self.engine.module.eval(), dict[str, Any](), []
        with _sparing(module.get_output_embeddings(), self.engine.known_ids, seen), self.engine.autocast():
            for some in passes:
                inputs, wanted = self.engine.inputs_for(*zip(*some, strict=True), micro_batch)
                if not module(**inputs, use_cache=False).logits.equal(seen["logits"]):
                    raise TandemError("This model rescales or caps its logits, which a teacher does not support.")
                hidden.append(seen["hidden"][0, wanted])
        module.reshard()
        return TeacherStates(masks, torch.cat(hidden), seen["head"])

    def losses(self, student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
        """Return the recipe's loss at each token, from both models' log-probabilities of the student's likeliest
        tokens.
        """
        found = self.token_loss(with_remainder(student), with_remainder(teacher), self.settings)
        if getattr(found, "shape", None) != student.shape[:1]:
            raise TandemError("A recipe's `token_loss` must return a tensor with one number for each token.")
        return found

    def added_to(self, loss_function: Callable[..., Any]) -> Callable[..., Any]:
        """Return verl's loss function with this loss added, as a mean over the mini-batch's tokens under PPO's
        importance weight.
        """

        def both(model_output: dict[str, Any], data: Any, **arguments: Any) -> Any:
            loss, metrics = loss_function(model_output=model_output, data=data, **arguments)
            losses, logprobs = (no_padding_2_padding(model_output[name], data) for name in (DISTILL_LOSS, "log_probs"))
            names = [
                name for name in ("old_log_probs", "response_mask", "loss_mask", "rollout_is_weights") if name in data
            ]
            fields = data.select(*names).to_padded_tensor()
            factors = (logprobs.detach() - fields["old_log_probs"]).exp().clamp(max=MOST_RATIO)
            for name in names[1:]:
                factors = factors * fields[name]
            term = (losses * factors).sum() / data["batch_num_tokens"] * data["dp_size"]
            metrics[DISTILL_LOSS] = Metric(AggregationType.SUM, term.detach())
            return loss + self.settings.tandem.distill_weight * term, metrics

        return both


def _packed(readings: Sequence[Reading], most_tokens: int) -> list[list[Reading]]:
    """Split a micro-batch into passes of at most `most_tokens`.

    It may need several, as the teacher's prompts are longer.
    """
    passes: list[list[Reading]] = []
    room = 0
    for reading in readings:
        if len(reading[0]) > room:
            passes.append([])
            room = most_tokens
        passes[-1].append(reading)
        room -= len(reading[0])
    return passes


@contextmanager
def _sparing(head: torch.nn.Module, known_ids: int, seen: dict[str, Any]) -> Iterator[None]:
    """Within the block, keep the hidden states and a copy of the output layer, and let only one position through that
    layer.
    """

    def before(layer: Any, arguments: tuple[torch.Tensor]) -> torch.Tensor:
        if "head" not in seen:
            seen["head"] = (
                layer.weight[:known_ids].clone(),
                None if layer.bias is None else layer.bias[:known_ids].clone(),
            )
        seen["hidden"] = arguments[0]
        return arguments[0][:, :1]

    def after(layer: Any, arguments: Any, logits: torch.Tensor) -> None:
        seen["logits"] = logits.clone()

    with head.register_forward_pre_hook(before), head.register_forward_hook(after):
        yield
