"""Checking the log-probabilities that a junior's engine recorded, against plain Transformers on the CPU.

No trainer ever passes over a junior's tokens with the junior's weights, so nothing else would notice a wrong one.
"""

from collections.abc import Callable, Mapping, Sequence

import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.responses import Response
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.sampling.text_junior import OwnTokens
from tandem_rlvr.training.progress import sampler_gap

RESPONSES = 8  # of each junior
TOKENS = 256  # of each response, from the junior's first one on


class JuniorCheck:
    """Checks each junior once in a launch, in the first step in which it writes."""

    def __init__(
        self,
        settings: Settings,
        junior_role: str | None,
        sent_text: Mapping[str, OwnTokens],
        say: Callable[[str], None],
    ) -> None:
        self._settings, self._sent_text, self._say = settings, sent_text, say
        juniors = settings.team.juniors if settings.team else ()
        # Each model's key in run.json, by the role that it writes as and its number in a pool.
        self._unchecked = {(junior_role, number): name for number, name in enumerate(juniors, 1)}
        self._unchecked |= {(name, 1): name for name, role in settings.roles.items() if role.kind == "frozen"}

    def require_agreement(self, responses: Sequence[Response], folders: Mapping[str, str]) -> dict[str, float]:
        """Stop the run if a junior is not the checkpoint that `folders` has for it. Return metrics to record."""
        gaps, temperature = [], self._settings.rollout.temperature
        usable = [each for each in responses if 0 in each.sampled_mask and each.temperature == temperature]
        for writer, role in list(self._unchecked.items()):
            own: Sequence[Rollout] = [each for each in usable if (each.writers[1], each.junior or 1) == writer]
            if own and role in self._sent_text:  # The responses hold its text in the senior's ids, and not its own.
                own = self._sent_text[role].latest
            if own:
                del self._unchecked[writer]
                junior = Model.find(folders[role]).with_template(self._settings.tandem.chat_template)
                if junior.config.get("quantization_config"):
                    self._say(f"  warning: the {role} is quantised, so its tokens cannot be checked on the CPU")
                else:
                    gaps.append(self._checked_gap(role, junior, own))
        return {sampler_gap.JUNIOR_GAP: max(gaps)} if gaps else {}

    def _checked_gap(self, role: str, junior: Model, responses: Sequence[Rollout]) -> float:
        sample = sorted(responses, key=lambda each: each.seed)[:RESPONSES]  # seeds are hashes, so this is a fair draw
        found, bound = gap_of(junior, sample, self._settings.training_sampling), self._settings.tandem.max_sampler_gap
        if not found <= bound:
            raise TandemError(
                f"The {role}'s engine does not compute what Transformers does with {junior.name}: on the {role}'s own "
                f"tokens the gap is {found:.2g} nats a token, and {bound:g} is allowed. {sampler_gap.REMEDY}"
            )
        return found


def gap_of(junior: Model, responses: Sequence[Rollout], sampling: Sampling) -> float:
    """Measure the gap between the recorded log-probabilities of the junior's tokens and the checkpoint's own."""
    network, known = oracle.load_as_stored(junior), len(junior.tokenizer)
    recorded, recomputed = [], []
    for response in responses:
        authors = response.authors
        start = authors.index("junior")
        context, tokens = response.prompt_ids + response.token_ids[:start], response.token_ids[start : start + TOKENS]
        logprobs = (oracle.logits(network, context, tokens)[:, :known] / sampling.temperature).log_softmax(-1)
        by_junior = torch.tensor([author == "junior" for author in authors[start : start + TOKENS]])
        recomputed.append(oracle.chosen(logprobs, tokens)[by_junior])
        recorded.append(torch.tensor(response.logprobs[start : start + TOKENS])[by_junior])
    return sampler_gap.gap(torch.cat(recorded), torch.cat(recomputed), sampling)
