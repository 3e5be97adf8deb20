"""A scripted engine over SmolLM2-like tokens, for testing pure logic only."""

import asyncio

from tandem_rlvr.core.writing.generation import Completion
from tandem_rlvr.core.writing.schedules import Baton
from tandem_rlvr.core.writing.vocabulary import Vocabulary
from tandem_rlvr.core.writing.writers import ONE_TURN

PIECES = ["<end>", "a", "b", "\n", "\n\n", ".\n\n", "\n\nSo", ":\n", "\n-", "\u0120the", "\u0120"]
END = 0


class Pieces:
    """Just enough of a tokenizer, without importing one."""

    def encode(self, text, add_special_tokens):
        return [PIECES.index(text)]

    def decode(self, ids):
        return "".join(self.convert_ids_to_tokens(ids)).replace("\u0120", " ")

    def convert_ids_to_tokens(self, ids):
        return [PIECES[index] for index in ids]

    def tokenize(self, text):
        return ["a", "\u0120", "a"]

    def get_vocab(self):
        return {piece: index for index, piece in enumerate(PIECES)}


VOCABULARY = Vocabulary(Pieces())


def ids(*pieces):
    return [PIECES.index(piece) for piece in pieces]


class Scripted:
    """Writes the script's next tokens, whatever the prompt, which is one token long."""

    def __init__(self, script, cache_tokens=10**6, keeps_turns=True):
        self.script, self.cache_tokens, self.keeps_turns = script, cache_tokens, keeps_turns
        self.requests = []

    async def generate(self, request):
        self.requests.append(request)
        await asyncio.sleep(0)
        baton, written = Baton.from_state(request.extra_args[ONE_TURN], VOCABULARY), []
        author = baton.with_senior
        for token in self.script[len(request.prompt_ids) - 1 :]:
            written.append(token)
            baton.advance(token)
            ends = {"stop": token == END, "length": len(written) == request.sampling.max_tokens}
            ends["turn"] = self.keeps_turns and baton.with_senior != author
            if any(ends.values()):
                return Completion(written, [0.0] * len(written), max(ends, key=ends.get))
        raise AssertionError("the script ran out")
