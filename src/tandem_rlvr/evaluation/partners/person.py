"""A junior who is a person at the terminal."""

import signal
from dataclasses import dataclass

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.writing.generation import Sampling
from tandem_rlvr.core.writing.text_relay import Reply

END = "/end"
HELP = f"Write the next paragraph. An empty line hands over, {END} ends the answer, and Ctrl-C stops for now."


@dataclass
class Person:
    name: str  # "person", or "person:NAME"
    _shown: tuple[Messages, str] | None = None  # the chat and the text that are on the screen

    @property
    def revision(self) -> str:
        return self.name

    def identity(self) -> dict[str, str]:
        return {"name": self.name, "revision": self.revision}

    async def carry_on(self, messages: Messages, text: str, sampling: Sampling, seed: int) -> Reply:
        """Show the text so far, and read the person's turn.

        This blocks, since a person writes one response at a time.
        """
        if self._shown and self._shown[0] == messages and text.startswith(self._shown[1]):
            print(printable(text.removeprefix(self._shown[1])), end="")
        else:
            chat = "\n\n".join(f"[{message['role']}] {message['content']}" for message in messages)
            print(f"\n{'=' * 40}\n{printable(chat)}\n\n({HELP})\n\n{printable(text)}", end="")
        lines: list[str] = []
        while (line := _typed()) != END and (line or not lines):
            lines += [line] if line else []
        written = "\n".join(lines) + ("" if line == END else "\n\n")
        self._shown = None if line == END else (messages, text + written)
        return Reply(written, line == END)


def _typed() -> str:
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's would wait for the line's end
    try:
        return input("> ").rstrip()
    except EOFError:
        raise TandemError("The input has ended. Finished answers are saved, and the same command resumes.") from None
    finally:
        signal.signal(signal.SIGINT, handler)
