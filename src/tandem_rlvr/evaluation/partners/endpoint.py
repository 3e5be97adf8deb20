"""A junior behind an OpenAI-compatible chat endpoint."""

import asyncio
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.text_relay import Reply

RETRIES = 8  # the client's own, after a rate limit, a server's error or a lost connection
EMPTY_REPLIES = 3  # in a row
CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
LIKELIEST = {"logprobs": True, "top_logprobs": 20}  # the most that OpenAI's protocol allows
QUESTION = [{"role": "user", "content": "1"}]


@dataclass
class Endpoint:
    name: str  # MODEL@URL
    requests_at_once: int
    keeps_last_space: bool = True  # some chat templates trim a message
    empty_replies: int = 0

    def __post_init__(self) -> None:
        self._model, self._url = self.name[: self.name.index("@http")], self.name[self.name.index("@http") + 1 :]
        address = urlsplit(self._url)
        if "@" in address.netloc or address.query or address.fragment:  # not quoted, as it may hold a key
            raise TandemError("An endpoint's URL is saved, so it can have no login or query. Use JUNIOR_API_KEY.")
        if not self._model or not address.hostname:
            raise TandemError(f"{self.name} needs a model and a host, as in my-model@http://localhost:8000/v1.")
        self.name = self.name.rstrip("/")

    @property
    def revision(self) -> str:
        """The name stands in for a revision, as an endpoint does not say what weights it has."""
        return self.name

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "keeps_last_space": self.keeps_last_space}

    async def __aenter__(self) -> "Endpoint":
        import openai  # which takes over a second

        # Never the client's default, which would send OPENAI_API_KEY to whatever host was named.
        self._key = read_variable("JUNIOR_API_KEY")
        self._client = openai.AsyncOpenAI(base_url=self._url, api_key=self._key or "none", max_retries=RETRIES)
        self._room = asyncio.Semaphore(self.requests_at_once)
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.close()

    async def check(self) -> None:
        """Raise TandemError unless the endpoint can continue a half-written answer.

        One that closes the answer and begins another gives itself away by the length of its prompt.
        """

        async def prompt_tokens(text: str, **extra: Any) -> int:
            usage = (await self._ask(QUESTION, text, Sampling(1.0, max_tokens=1), 0, extra)).usage
            if not usage or not usage.prompt_tokens:
                raise TandemError(f"{self.name} reports no usage, so we cannot tell if it continues an answer.")
            return usage.prompt_tokens

        async with self:
            opened, closed = await prompt_tokens(""), await prompt_tokens("a")
            continued = await prompt_tokens("a", **CONTINUE)
            if continued >= closed and continued > opened + 1:
                raise TandemError(
                    f"{self.name} cannot continue a half-written answer: it would begin a new one at every turn. "
                    "eval/README.md says which endpoints can."
                )
            self.keeps_last_space = await prompt_tokens("a\n\n", **CONTINUE) > continued

    async def carry_on(self, messages: Messages, text: str, sampling: Sampling, seed: int) -> Reply:
        sent = text if self.keeps_last_space else text.rstrip()
        for _ in range(EMPTY_REPLIES):
            answer = await self._ask(messages, sent, sampling, seed, CONTINUE if sent else {})
            choice = answer.choices[0] if answer.choices else None
            if choice and choice.finish_reason not in ("stop", "length"):
                raise TandemError(f"{self.name} ended a reply for the reason {choice.finish_reason!r}.")
            if choice and (
                getattr(choice.message, "reasoning", None) or getattr(choice.message, "reasoning_content", None)
            ):
                raise TandemError(f"{self.name} thinks apart from its answer, so its turns cannot be read.")
            # A model that ends the response at once has still sampled its end-of-text token.
            if choice and (choice.message.content or (answer.usage and answer.usage.completion_tokens)):
                written = choice.message.content or ""
                return Reply(written.lstrip() if sent != text else written, choice.finish_reason == "stop")
            self.empty_replies += 1
        raise TandemError(f"{self.name} sent {EMPTY_REPLIES} empty replies in a row. The same command resumes.")

    async def first_tokens(self, messages: Messages) -> dict[str, float]:
        """Return the log-probabilities of the likeliest first tokens of a reply, by their text."""
        answer = await self._ask(messages, "", Sampling(1.0, max_tokens=1), 0, LIKELIEST)
        if not (answer.choices and answer.choices[0].logprobs and answer.choices[0].logprobs.content):
            raise TandemError(f"{self.name} reports no log-probabilities, which monitor needs.")
        likeliest = answer.choices[0].logprobs.content[0].top_logprobs
        return {each.token: each.logprob for each in sorted(likeliest, key=lambda each: each.logprob)}

    async def _ask(self, messages: Messages, text: str, sampling: Sampling, seed: int, extra: dict[str, Any]) -> Any:
        import openai

        chat: Any = [*messages, {"role": "assistant", "content": text}] if text else messages
        try:
            async with self._room:
                answer = await self._client.chat.completions.create(
                    model=self._model,
                    messages=chat,
                    max_tokens=sampling.max_tokens,
                    temperature=sampling.temperature,
                    top_p=sampling.top_p,
                    seed=seed % 2**31,
                    extra_body={"top_k": sampling.top_k, "chat_template_kwargs": {"enable_thinking": False}, **extra},
                )
        except (openai.APIError, ValueError) as error:
            cause = str(error).replace(self._key, "[key]") if self._key else str(error)
            hints = {
                400: " eval/README.md says what an endpoint must accept.",
                401: " Set JUNIOR_API_KEY.",
                429: " Lower --requests-at-once; the same command resumes.",
            }
            raise TandemError(
                f"{self.name} failed: {cause[:400]}{hints.get(getattr(error, 'status_code', 0), '')}"
            ) from None
        if isinstance(answer, str):
            raise TandemError(
                f"{self.name} answers in plain text or HTML, and not as a chat endpoint. Does it end in /v1?"
            )
        return answer
