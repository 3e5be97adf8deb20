from importlib.util import find_spec
from pathlib import Path

import pytest

from tandem_rlvr.models.model import CPU_MODEL, Model
from tests.support import openenv
from tests.support.from_solo import byte_model


@pytest.fixture(scope="session")
def smol():
    """SmolLM2's tokenizer, whose template is ChatML without tools."""
    return Model.find(CPU_MODEL)


@pytest.fixture(scope="session")
def qwen_like(tmp_path_factory):
    """A tokenizer with Qwen3's tags, and a published template in Qwen3's layout, which vLLM ships."""
    folder = tmp_path_factory.mktemp("qwen_like")
    tokenizer = byte_model(folder).tokenizer
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "additional_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"])
    templates = Path(find_spec("vllm").origin).parent / "transformers_utils/chat_templates"
    tokenizer.chat_template = (templates / "template_minicpmv45.jinja").read_text()
    tokenizer.save_pretrained(folder)
    return Model.find(str(folder))


@pytest.fixture(scope="session")
def openenv_python(tmp_path_factory):
    return openenv.install(tmp_path_factory.mktemp("openenv"))
