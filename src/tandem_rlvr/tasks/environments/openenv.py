"""A client of an OpenEnv server. It speaks the protocol itself, as OpenEnv's package conflicts with the pinned stack.

One WebSocket to /ws is one episode. Each message is JSON with a `type` and its `data`.
"""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from tandem_rlvr.core.errors import EnvironmentFault, MalformedCall, TandemError, note
from tandem_rlvr.core.problem import Problem

RETRY_SECONDS, CLOSE_SECONDS, QUIET_SECONDS = 0.25, 5, 3
MOST_RECONNECTIONS = 3  # in one episode
MOST_MESSAGE_BYTES = 1 << 28
LOOPBACK = ("localhost", "127.", "::1")
SUBCLASS = "Subclass tandem_rlvr.OpenEnv and give it a method {}, as docs/ENVIRONMENTS.md shows."
Message = dict[str, Any]


def is_url(reference: str) -> bool:
    return "://" in reference


def server_url(given: str) -> str:
    """Return a server's address without the path of its WebSocket."""
    try:
        parts = urlsplit(given)
        is_valid = parts.scheme in ("ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or parts.query or "@" in parts.netloc:
        raise TandemError(
            "An OpenEnv server is named as ws://HOST:PORT or wss://HOST. The address is stored with the run, so it "
            "cannot hold a password or a query."
        )
    return given.rstrip("/").removesuffix("/ws")


class TurnedAway(Exception):
    """The server cannot be reached, has dropped the connection, or is full. It is tried again."""


class ServerUnavailable(TandemError):
    """The server has turned us away for as long as we wait."""


@dataclass
class Server:
    """What this process's episodes on one server share."""

    sessions: int = 0  # that we hold
    opening: int = 0  # those whose first reply has not come yet
    last_served: float = 0.0  # when one of ours last ended
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)  # of the episodes that were turned away
    freed: asyncio.Event = field(default_factory=asyncio.Event)
    schema: Message | None = None


_servers: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, Server]] = WeakKeyDictionary()


class OpenEnv:
    """An environment on an OpenEnv server. A subclass sets `url`, and may override `action` and `observation`."""

    url = ""
    timeout, waits_for_server = 120.0, True  # Both are set for each instance, from its `Environment`.
    _socket: Any = None

    @classmethod
    def at(cls, url: str) -> Self:
        client = cls()
        client.url = url
        return client

    def action(self, text: str) -> Message:
        """Return the fields of the action for the model's turn. By default the turn fills the lone text field."""
        return {self._text_field("action", "action(self, text)"): text}

    def observation(self, fields: Message) -> str:
        """Return the text that the model is shown of an observation. By default it is the lone text field."""
        return fields.get(self._text_field("observation", "observation(self, fields)")) or ""

    async def reset(self, problem: Problem, seed: int) -> str:
        self.url = server_url(self.url)
        self._server = _servers.setdefault(asyncio.get_running_loop(), {}).setdefault(self.url, Server())
        self._first: Message = {"type": "reset", "data": {"seed": seed}}
        self._moves: list[tuple[Message, Message]] = []  # each message with its reply
        self._reconnections = 0
        self._opening = await self._connect()
        return self.observation(self._data_of(self._opening)["observation"])

    async def step(self, text: str) -> tuple[str, Any, Any]:
        message = {"type": "step", "data": self.action(text)}
        while True:
            try:
                reply = await self._exchange(message) if self._socket else await self._replay_until(message)
                break
            except TurnedAway:
                await self.close()
        self._moves.append((message, reply))
        if reply["type"] == "error" and reply["data"].get("code") == "VALIDATION_ERROR":
            faults = (str(fault.get("msg")) for fault in reply["data"].get("errors") or ())
            raise MalformedCall(f"The action is not valid. {'. '.join(faults)}")
        data = self._data_of(reply)
        return self.observation(data["observation"]), 0.0 if data["reward"] is None else data["reward"], data["done"]

    async def close(self) -> None:
        if not self._socket:
            return
        try:
            await self._hang_up()
        finally:
            self._server.sessions, self._server.last_served = self._server.sessions - 1, time.monotonic()
            self._server.freed.set()

    async def _replay_until(self, message: Message) -> Message:
        """Bring a new session to where the lost one was, by the same seed and moves, and send it the message."""
        self._reconnections += 1
        if self._reconnections > MOST_RECONNECTIONS:
            raise EnvironmentFault(f"The OpenEnv server {self.url} keeps dropping the connection in one episode.")
        pairs = [(await self._connect(), self._opening)]
        pairs += [(await self._exchange(move), reply) for move, reply in self._moves]
        if any(self._seen_in(again) != self._seen_in(before) for again, before in pairs):
            raise EnvironmentFault(f"The OpenEnv server {self.url} lost an episode, and did not play it again alike.")
        return await self._exchange(message)

    def _seen_in(self, reply: Message) -> object:
        data = reply["data"]
        return (self.observation(data["observation"]), data["reward"]) if reply["type"] == "observation" else None

    async def _connect(self) -> Message:
        """Open a session, and return the reply to `reset`.

        A server that is full of our own episodes is waited for as long as they take. Any other wait is bounded.
        """
        with suppress(TurnedAway):
            if not self._server.queue.locked():
                return await self._open()
        server, began, has_told = self._server, time.monotonic(), False
        async with server.queue:
            while True:
                server.freed.clear()
                try:
                    return await self._open()
                except TurnedAway as cause:
                    is_ours = server.sessions or server.opening or server.freed.is_set()
                    waited = 0 if is_ours else time.monotonic() - max(began, server.last_served)
                    if not is_ours and waited >= self.timeout * self.waits_for_server:
                        raise ServerUnavailable(
                            f"The OpenEnv server {self.url} {cause}, after {waited:.0f} seconds of waiting. "
                            "RL_ENV_TIMEOUT bounds that wait. Once the server is free, the same command resumes."
                        ) from cause
                    if waited > QUIET_SECONDS and not has_told:
                        has_told = True
                        note(f"the OpenEnv server {self.url} {cause}. Waiting for up to {self.timeout:g} seconds.")
                with suppress(TimeoutError):
                    await asyncio.wait_for(server.freed.wait(), RETRY_SECONDS)

    async def _open(self) -> Message:
        import httpx
        import websockets

        is_remote = not str(urlsplit(self.url).hostname).startswith(LOOPBACK)  # Only then may a proxy be used.
        try:
            if not self._server.schema:
                async with httpx.AsyncClient(trust_env=is_remote, timeout=self.timeout) as client:
                    self._server.schema = self._schema_in(await client.get(f"http{self.url[2:]}/schema"))
            self._socket = await websockets.connect(
                f"{self.url}/ws",
                proxy=True if is_remote else None,
                open_timeout=self.timeout,
                close_timeout=CLOSE_SECONDS,
                ping_interval=None,  # A busy server answers pings late, and every reply has its own time limit.
                max_size=MOST_MESSAGE_BYTES,
            )
        except (OSError, httpx.HTTPError, websockets.InvalidHandshake) as error:
            raise TurnedAway(f"cannot be reached ({str(error) or type(error).__name__})") from error
        self._server.opening += 1
        try:
            reply = await self._exchange(self._first)
            if reply["type"] == "error" and reply["data"].get("code") == "CAPACITY_REACHED":
                raise TurnedAway("is full")
        except BaseException:
            await self._hang_up()
            raise
        finally:
            self._server.opening -= 1
        self._server.sessions += 1
        return reply

    def _schema_in(self, response: Any) -> Message:
        if response.is_server_error:  # A gateway says so while its server is starting.
            response.raise_for_status()
        with suppress(ValueError):
            if isinstance(schema := response.json(), dict) and {"action", "observation"} <= schema.keys():
                return schema
        raise TandemError(f"{self.url} is no OpenEnv server: /schema (HTTP {response.status_code}) has no schema.")

    async def _exchange(self, message: Message) -> Message:
        from websockets import ConnectionClosed

        try:
            async with asyncio.timeout(self.timeout):
                with suppress(ConnectionClosed):  # A full server has sent its reply and closed already.
                    await self._socket.send(json.dumps(message))
                return json.loads(await self._socket.recv())
        except ConnectionClosed as error:
            raise TurnedAway("drops the connection") from error
        except TimeoutError:
            raise EnvironmentFault(
                f"The OpenEnv server {self.url} did not answer a {message['type']} within "
                f"RL_ENV_TIMEOUT={self.timeout:g} seconds."
            ) from None

    async def _hang_up(self) -> None:
        """End the session. The server frees its place before it closes the socket, so that is waited for."""
        from websockets import ConnectionClosed

        socket, self._socket = self._socket, None
        try:
            with suppress(ConnectionClosed, TimeoutError):
                await socket.send(json.dumps({"type": "close"}))
                await asyncio.wait_for(socket.wait_closed(), min(CLOSE_SECONDS, self.timeout))
        finally:
            socket.transport.abort()

    def _data_of(self, reply: Message) -> Message:
        if reply["type"] != "observation":
            cause = f"{reply['data'].get('code')}: {str(reply['data'].get('message'))[:400]}"
            raise EnvironmentFault(f"The OpenEnv server {self.url} failed, with {cause}")
        return reply["data"]

    def _text_field(self, part: str, method: str) -> str:
        assert self._server.schema
        schema = self._server.schema[part]
        fields = {name: each for name, each in schema["properties"].items() if name != "metadata"}
        texts = [name for name, each in fields.items() if "string" in _types(each)]
        required = set(schema.get("required", ())) if part == "action" else set()
        if len(required) == 1 and required <= set(texts):
            return required.pop()
        if len(texts) != 1 or required:
            raise TandemError(
                f"An {part} of the OpenEnv server {self.url} has the fields {', '.join(fields)}, and no lone one for "
                f"text. {SUBCLASS.format(method)}"
            )
        return texts[0]


def _types(schema: Message) -> list[str | None]:
    return [each.get("type") for each in schema.get("anyOf", [schema])]
