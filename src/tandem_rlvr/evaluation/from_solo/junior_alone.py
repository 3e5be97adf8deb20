"""A junior that finishes the senior's texts by itself, from their token ids or from their text."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tandem_rlvr.core.responses import Judge, Response
from tandem_rlvr.core.seeds import request_seed
from tandem_rlvr.core.writing.replicas import Replicas
from tandem_rlvr.core.writing.text_relay import TextWriter
from tandem_rlvr.core.writing.writers import Alone
from tandem_rlvr.engines.local import LocalEngines
from tandem_rlvr.evaluation.from_solo.texts import SoloTexts
from tandem_rlvr.evaluation.partners.endpoint import Endpoint
from tandem_rlvr.evaluation.partners.pairing import Pairing
from tandem_rlvr.evaluation.sampled import Hardware
from tandem_rlvr.models.model import Model
from tandem_rlvr.sampling.cast import Cast, Member, RunningModels
from tandem_rlvr.sampling.local import JUNIOR
from tandem_rlvr.sampling.text_junior import OwnTokens, context_for


@dataclass
class JuniorAlone:
    solo: SoloTexts
    pairing: Pairing
    _in_text: TextWriter | None = None  # while a junior that is sent text is running

    @asynccontextmanager
    async def running(self, judge: Judge, log: Path, machine: Hardware) -> AsyncIterator[RunningModels]:
        junior, needed = self.pairing.junior, self.solo.longest_text + 1
        async with AsyncExitStack() as stack:
            if isinstance(junior, Endpoint):
                await junior.check()
                self._in_text = await stack.enter_async_context(junior)
                yield RunningModels({}, judge, episodes_at_once=junior.requests_at_once)
                return
            assert isinstance(junior, Model)
            if self.pairing.engine == "text":
                needed = context_for(junior, needed)
            engines = stack.enter_context(LocalEngines(log, needed, machine.gpu_share, machine.single_gpu))
            replicas = Replicas(await engines.replicas(junior))
            if self.pairing.engine == "text":
                self._in_text = OwnTokens(junior, replicas, needed)
            # A junior that reads ids is given the senior's prompts, as it is in their turns.
            writer = Alone(replicas, by_senior=False)
            member = Member(self.solo.senior, writer, "frozen", context_tokens=self.solo.context_tokens)
            yield RunningModels({JUNIOR: member}, judge, episodes_at_once=engines.requests_at_once)

    async def finish(self, cast: Cast, text: Response, cut: int, seed: int) -> Response:
        """Have the junior go on from the first `cut` tokens of the text, within the rest of the budget."""
        if self._in_text:
            return await self._finish_in_text(self._in_text, text, cut, seed)
        (response,) = await cast.write(JUNIOR, prefix=text.token_ids[:cut], parent=text, seed=seed)
        return response

    async def _finish_in_text(self, junior: TextWriter, text: Response, cut: int, seed: int) -> Response:
        """Have the junior go on from the prefix as text. What it writes is counted in the senior's tokens."""
        senior, problem, ids = self.solo.senior, text.problem, text.token_ids[:cut]
        (prompt,) = senior.prompt_ids([problem.messages])
        budget = self.solo.budget_after(prompt)
        response = Response(prompt, seed, problem=problem, text="", tokenizer=senior, prefix_length=cut)
        while (room := budget - len(ids)) > 0:
            sampling = replace(self.solo.sampling, max_tokens=room)
            reply = await junior.carry_on(problem.messages, senior.text(ids), sampling, request_seed(seed, len(ids)))
            written = self.solo.vocabulary.ids(reply.text if reply.ends_response else reply.text.rstrip("\ufffd"))
            ids += written[:room]
            if reply.ends_response and len(written) <= room:
                response.finish_reason = "stop"
            if reply.ends_response or not written:
                break
        return replace(response, token_ids=ids, senior_mask=[0] * len(ids), text=senior.text(ids))
