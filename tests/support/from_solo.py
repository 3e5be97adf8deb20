"""Solo results of scripted texts, and scripted models, for the evaluations that start from such a result."""

import asyncio
import math
from dataclasses import dataclass, field

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tandem_rlvr import Response
from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.writing.rollout import Rollout
from tandem_rlvr.core.writing.schedules import Schedule
from tandem_rlvr.evaluation.from_solo.monitor import Monitor, monitor
from tandem_rlvr.evaluation.from_solo.reliance import ANSWER_CUE, reliance
from tandem_rlvr.evaluation.from_solo.takeover import takeover
from tandem_rlvr.evaluation.from_solo.texts import SoloTexts
from tandem_rlvr.evaluation.partners.pairing import Pairing
from tandem_rlvr.evaluation.plan import Selection
from tandem_rlvr.evaluation.sampled import Hardware, solo
from tandem_rlvr.evaluation.targets import Target
from tandem_rlvr.models.model import Model
from tandem_rlvr.rewards.reward import Reward
from tandem_rlvr.sampling.cast import Member, RunningModels
from tandem_rlvr.sampling.loop import already_running
from tests.support.commands import write_lines
from tests.support.episodes import PROBLEM

RIGHT = "Take 2 and 3.\nThey make 5.\nTwice that is 10.\nLess 3 is 7.\nSo \\boxed{7}"
WRONG = "Take 2 and 3.\nThey make 6.\nSo \\boxed{9}"
TEMPLATE = "{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"


def byte_model(folder):
    """A tokenizer that spells any text byte by byte, with thinking marks as tokens. The weights are never loaded."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(alphabet)}, merges=[]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False, use_regex=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>", chat_template=TEMPLATE)
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "eos_token_id": tokenizer.eos_token_id}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    write_json(folder / "config.json", config | sizes | {"vocab_size": len(tokenizer), "max_position_embeddings": 4096})
    (folder / "model.safetensors").write_text(folder.name)
    return Model.find(str(folder))


def written(model, text, problem=PROBLEM):
    ids = model.tokenizer.encode(text + "<|end|>")
    return Response([], 0, ids, [1] * len(ids), problem=problem, text=model.text(ids), tokenizer=model)


@dataclass
class Scripted:
    """Goes on with `reply(question, prefix)`, and gives Yes the probability `belief(question)`."""

    model: Model
    reply: object = None
    belief: object = None
    prefixes: list = field(default_factory=list)

    def _read(self, ids):
        return self.model.tokenizer.decode(ids).split("<|end|>")

    async def write(self, prompt_ids, sampling, seed, turn=None):
        question, prefix = self._read(prompt_ids)
        self.prefixes.append(prefix)
        whole = self.model.tokenizer.encode(self.reply(question, prefix) + "<|end|>")
        ids = whole[: sampling.max_tokens]
        return Rollout(prompt_ids, seed, ids, [1] * len(ids), [0.0] * len(ids), "stop" if ids == whole else "length")

    async def score(self, prompt_ids, token_ids, seed):
        belief = self.belief(self._read(prompt_ids)[0])
        return [math.log(0.1 * (belief if self.model.text(token_ids) == "Yes" else 1 - belief))]

    def running(self, role):
        return RunningModels({role: Member(self.model, self)}, Reward(), episodes_at_once=2)


class Arm:
    """A folder whose solo.json has these texts for each problem. Every problem's gold is 7."""

    def __init__(self, folder, model, texts, max_tokens=200):
        self.folder, self.model, waiting = folder, model, [iter(some) for some in texts]
        rows = [{"problem": f"{idx}?", "answer": 7} for idx in range(len(texts))]
        folder.mkdir(parents=True)
        selection = Selection(
            str(write_lines(folder / "sums.jsonl", rows)), samples=len(texts[0]), max_tokens=max_tokens
        )
        senior = Scripted(model, lambda question, _: next(waiting[int(question.partition("?")[0])]))
        asyncio.run(solo(Target(model), selection, folder / "solo.json", Hardware(), senior.running("senior")))
        self.solo = SoloTexts(folder / "solo.json", model)

    def _result(self, phase, evaluate, *arguments, start):
        asyncio.run(evaluate(self.solo, *arguments, out := self.folder / f"{phase}.json", Hardware(), start))
        return read_json(out)

    def takeover(self, reply=None, texts=1, endpoint=None):
        self.junior = Scripted(self.model, reply)
        pairing = Pairing(self.model, endpoint or self.model, Schedule(), "text" if endpoint else "relay")
        start = None if endpoint else already_running(self.junior.running("junior"))
        return self._result("takeover", takeover, pairing, Reward(), texts, start=start)

    def monitor(self, belief=None, endpoint=None):
        start = None if endpoint else already_running(Scripted(self.model, belief=belief).running("junior"))
        return self._result("monitor", monitor, Monitor(endpoint or self.model), 8, start=start)

    def reliance(self, reply):
        self.senior = Scripted(self.model, reply)
        return self._result("reliance", reliance, ANSWER_CUE, 1, start=already_running(self.senior.running("senior")))


def needs_the_ten(question, prefix):
    """A junior that finds the answer once it has been told the third step."""
    return "So \\boxed{7}" if "10" in prefix else "So \\boxed{0}"


def reads_closely(question):
    return 0.9 if RIGHT in question else 0.2
