"""A local junior whose token ids are not the senior's."""

from dataclasses import dataclass, replace

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.text_relay import Reply
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.models.model import Model


@dataclass
class OwnTokens:
    model: Model
    engines: Replicas
    context_tokens: int

    def __post_init__(self) -> None:
        self._vocabulary = Vocabulary(self.model.tokenizer)

    async def carry_on(self, messages: Messages, text: str, sampling: Sampling, seed: int) -> Reply:
        (prompt,) = self.model.prompt_ids([messages])
        written = self._vocabulary.ids(text.removeprefix(self.model.text([])))  # its template may open the thoughts
        room = self.context_tokens - len(prompt) - len(written)
        if room < 1:
            raise TandemError(
                f"A response outgrew the {self.context_tokens} tokens of {self.model.name}. Lower MAX_TOKENS."
            )
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, room))
        turn = await Alone(self.engines).write(prompt + written, sampling, seed)
        return Reply(self._vocabulary.text_of(turn.token_ids), turn.finish_reason == "stop")
