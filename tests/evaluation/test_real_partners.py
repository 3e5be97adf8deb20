"""One real evaluation against three juniors that are sent text: a model, that model behind vLLM's server, a person."""

import socket
import subprocess
import sys
import time
from itertools import groupby
from types import SimpleNamespace

import psutil
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from tandem_rlvr.cli import main
from tandem_rlvr.core.files import read_json
from tandem_rlvr.evaluation.folders import files_of
from tandem_rlvr.models import oracle
from tandem_rlvr.models.model import Model
from tandem_rlvr.stack.environment import engine_variables
from tests.support.commands import BIN, environment, write_lines

pytestmark = [pytest.mark.stack, pytest.mark.full]
KEY = "sk-only-for-this-test"
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def speller(folder, seed, characters, merges):
    """A random model whose tokenizer can spell any text of these characters."""
    pieces = [*characters, *("".join(pair) for pair in merges)]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False, use_regex=False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>", chat_template=TEMPLATE)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 64}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}
    torch.manual_seed(seed)
    config = Qwen3Config(vocab_size=len(tokenizer), initializer_range=0.1, eos_token_id=tokenizer.eos_token_id, **sizes)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        model.lm_head.weight[tokenizer.eos_token_id] = 0  # so that it seldom ends a text
        model.lm_head.weight[pieces.index("\u010a\u010a")] *= 2.5
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Model.find(str(folder))


@pytest.fixture(scope="module")
def partners(tmp_path_factory):
    folder, characters = tmp_path_factory.mktemp("partners"), "abcdefgu0123+?:\u0120\u010a"
    senior = speller(folder / "senior", 2, characters, [("\u010a", "\u010a")])
    junior = speller(folder / "junior", 5, characters[::-1], [("\u010a", "\u010a"), ("a", "b"), ("1", "2")])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", junior.name, "--host", "127.0.0.1"]
    serve += ["--port", str(port), "--api-key", KEY, "--served-model-name", "served", "--enforce-eager"]
    serve += ["--dtype", "float32", "--max-model-len", "512", "--kv-cache-memory-bytes", "50000000"]
    log = folder / "server.log"
    variables = environment(**engine_variables("cpu", True, False, log))
    problems = write_lines(
        folder / "sums.jsonl", [{"prompt": [{"role": "user", "content": f"{n}+1?"}], "answer": n + 1} for n in range(4)]
    )
    settings = {"MODEL": senior.name, "BENCHMARKS": problems, "N": 1, "MAX_TOKENS": 60, "FIRST_WRITER": "junior"}
    settings |= {"JUNIOR": f"{junior.name},served@http://127.0.0.1:{port}/v1,person:Ada", "JUNIOR_API_KEY": KEY}
    with (
        log.open("w") as output,
        psutil.Popen(serve, env=variables, stdout=output, stderr=output, cwd=folder) as server,
    ):
        try:
            deadline = time.monotonic() + 400
            while "startup complete" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            ended = subprocess.run(
                [BIN / "tandem", "eval", "all", "--temperature", "0", "--tag", "senior"],
                env=environment(**settings, RESULTS_ROOT=folder / "results"),
                input="abc\n\n/end\n" * 8,
                capture_output=True,
                text=True,
                timeout=900,
            )
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()
    assert ended.returncode == 0, ended.stdout + ended.stderr
    results = {
        result["junior"].partition("@")[0]: result
        for result in map(read_json, files_of(folder / "results/senior", "handoff"))
    }
    return SimpleNamespace(senior=senior, junior=junior, results=results, folder=folder / "results", ended=ended)


def turns(senior, gen):
    tokens = zip(gen["senior_masks"][0], senior.pieces(gen["token_ids"][0]), strict=True)
    return ["".join(piece for _, piece in turn) for _, turn in groupby(tokens, key=lambda token: token[0])]


@pytest.mark.parametrize("kind", ["local", "served"])
def test_the_junior_continues_the_very_text_in_its_own_tokens(partners, kind):
    junior, network, fitting = partners.junior, oracle.load(partners.junior), []

    def likeliest(messages, text):
        """With any that bf16 could not tell from it."""
        context = junior.prompt_ids([messages])[0] + junior.tokenizer.encode(text, add_special_tokens=False)
        (logits,) = oracle.logits(network, context, [0])
        return tuple(junior.text([token]) for token in range(len(logits)) if logits[token] > logits.max() - 0.15)

    for gen in partners.results[junior.name if kind == "local" else kind]["gens"]:
        written = turns(partners.senior, gen)
        for number in range(2, len(written) - 1, 2):
            assert written[number].startswith(likeliest(gen["messages"], "".join(written[:number])))
            fitting.append(written[number].startswith(likeliest(gen["messages"], "")))
    assert len(fitting) >= 4 and not all(fitting)  # it would not have written so without the text


def test_a_person_takes_part_and_every_result_says_that_text_crossed(partners):
    assert turns(partners.senior, partners.results["person:Ada"]["gens"][0])[0] == "abc\n\n"
    assert [result["crosses"] for result in partners.results.values()] == ["text"] * 3
    assert "by junior" in partners.ended.stdout and "gets no legibility" in partners.ended.stderr


def test_the_report_has_a_column_for_each_junior_and_the_key_is_nowhere(partners):
    main(["report", str(partners.folder), "--out", str(partners.folder / "r.html"), "--tables", str(partners.folder)])
    table = (partners.folder / "juniors.tex").read_text()
    assert all(f"shortstack{{{name}}}" in table for name in ("junior", "served", "person:Ada"))
    assert "text crosses the handoffs" in (partners.folder / "r.html").read_text()
    assert not [path for path in partners.folder.rglob("*.*") if KEY.encode() in path.read_bytes()]
    assert KEY not in partners.ended.stdout + partners.ended.stderr
