"""Finding a model, and checking what can be checked without loading its weights."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from tandem_rlvr.core import pins
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import read_json, sha256_of
from tandem_rlvr.core.problem import Messages
from tandem_rlvr.core.settings import RoleSettings
from tandem_rlvr.models.decoding import Decoder
from tandem_rlvr.runs.folder import CONFIGS, RunFolder
from tandem_rlvr.stack import hardware, network

PAPER_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A name without @REVISION means these commits. The documented figures come from SmolLM2's. Qwen's are those that
# several public projects record, and we have not fetched them.
PINNED_REVISIONS = {
    CPU_MODEL: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    PAPER_MODEL: "cdbee75f17c01a7cc42f958dc650907174af0554",
    "Qwen/Qwen3-8B": "b968826d9c46dd6066d109eabc6255188de91218",
    "Qwen/Qwen3-1.7B-Base": "ea980cb0a6c2ae4b936e82123acc929f1cec04c1",
    "Qwen/Qwen2.5-Math-7B": "b101308fe89651ea5ce025f25317fea6fc07e96e",
    "Qwen/Qwen2.5-7B": "d149729398750b98c0af14eb82c78cfe92750796",
}
ANY_CHAT = [{"role": "user", "content": "1"}]
BOOKKEEPING = re.compile(r"^_|^transformers|dtype$|_token_id$|^use_cache$|^initializer_range$")  # in a config
NO_LIMIT = 1 << 30  # tokens, for a model whose config states no context
SMALL_FILES = ["*.json", "*.txt", "*.jinja", "*.model"]


@dataclass(frozen=True)
class Model:
    name: str  # a Hub id or an absolute path
    folder: Path
    hub_revision: str | None = None
    thinking: bool = False
    template: str | None = None  # a chat template in place of its own
    stop_at: str | None = None  # a stop string in place of its own

    @classmethod
    def find(cls, name: str, hub_revision: str | None = None) -> "Model":
        """Find the model in a folder, in a run folder, or on the Hub as `ID` or `ID@REVISION`.

        `hub_revision` applies to an id that names none. Of a model on the Hub this downloads the configuration and the
        tokenizer, and `fetch_weights` downloads the weights.
        """
        folder = Path(name).expanduser()
        if (run := RunFolder(folder.resolve())).description_file.exists() and not (folder / "config.json").exists():
            folder = run.best_weights()
        if folder.exists() or name.startswith((".", "/", "~")):
            if not (folder / "config.json").is_file():
                raise TandemError(f"Model {name} was not found: there is no {folder / 'config.json'}.")
            model = cls(str(folder.resolve()), folder.resolve())
            model._weight_files()
            return model
        name, at, named_revision = name.partition("@")
        if at and (not named_revision or Path(name).is_dir()):
            raise TandemError(f"{name}@{named_revision}: @ goes between a Hub id and its commit, tag or branch.")
        asked = f"model {name}{at}{named_revision}"
        revision = (not at and hub_revision) or pins.pinned(asked) or named_revision or PINNED_REVISIONS.get(name)
        folder = _download(name, revision, SMALL_FILES)
        pins.pin(asked, folder.name)
        if not (folder / "config.json").is_file():
            raise TandemError(f"{name} on the Hub has no config.json, so it is no Transformers model.")
        return cls(name, folder, hub_revision=folder.name)

    def fetch_weights(self) -> None:
        if self.hub_revision:
            _download(self.name, self.hub_revision, ["model*.safetensors"], not any(self.folder.glob("*.safetensors")))
        self._weight_files()

    @property
    def weight_bytes(self) -> int:
        """The size of the weights' files, once they have been fetched."""
        return sum(file.stat().st_size for file in self._weight_files())

    def _weight_files(self) -> list[Path]:
        files = sorted(self.folder.glob("*.safetensors"))
        if not files:
            raise TandemError(f"Model {self.name} has no *.safetensors weights.")
        return files

    @cached_property
    def revision(self) -> str:
        """The model's commit on the Hub, or for a folder a hash of its weights."""
        if self.hub_revision:
            return self.hub_revision
        digest = hashlib.sha256()
        for path in self._weight_files():
            with path.open("rb") as weights:
                digest.update(hashlib.file_digest(weights, "sha256").digest())
        return f"sha256:{digest.hexdigest()}"

    @property
    def reference(self) -> str:
        """The name under which `find` gives these very files."""
        return f"{self.name}@{self.hub_revision}" if self.hub_revision else self.name

    def identity(self) -> dict[str, str]:
        return {"name": self.name, "revision": self.revision} | (
            {CONFIGS: found} if (found := self.configs_hash) else {}
        )

    @cached_property
    def configs_hash(self) -> str | None:
        """A hash of what a folder's config.json and generation_config.json say. A Hub commit covers its own."""
        if self.hub_revision:
            return None
        files = (self.folder / name for name in ("config.json", "generation_config.json"))
        configs: list[dict[str, Any]] = [read_json(file) if file.exists() else {} for file in files]
        return sha256_of(
            [{k: v for k, v in each.items() if not k.startswith(("_", "transformers"))} for each in configs]
        )

    def is_same(self, other: "Model") -> bool:
        return (self.revision, self.configs_hash) == (other.revision, other.configs_hash)

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.folder / "config.json")

    @cached_property
    def text_config(self) -> dict[str, Any]:
        """The language model's part of the config. Gemma 3 and Qwen3.5 nest it, and leave defaults to Transformers."""
        if not (kind := config_class(self.config.get("model_type"))):
            return self.config
        try:
            whole = kind.from_pretrained(self.folder)
        except Exception as error:  # Its validators raise classes of their own.
            raise TandemError(f"Transformers refuses the config.json of {self.name}: {error}") from error
        return whole.get_text_config().to_dict() | {"tie_word_embeddings": getattr(whole, "tie_word_embeddings", False)}

    @property
    def context_tokens(self) -> int:
        """The most tokens that the model can hold."""
        return self.text_config.get("max_position_embeddings") or NO_LIMIT

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(self.folder)
        except (OSError, ValueError) as error:
            raise TandemError(f"The tokenizer of {self.name} does not load: {error}") from error
        tokenizer.chat_template = self.template or tokenizer.chat_template
        if not tokenizer.chat_template:
            raise TandemError(f"{self.name} has no tokenizer with a chat template. Use an instruction-tuned model.")
        return tokenizer

    @cached_property
    def vocabulary_hash(self) -> str:
        return hashlib.sha256(json.dumps(sorted(self.tokenizer.get_vocab().items())).encode()).hexdigest()

    @cached_property
    def token_count(self) -> int:
        return len(self.tokenizer)

    def prompt_ids(self, chats: list[Messages]) -> list[list[int]]:
        """Return the token ids of each chat's prompt. Training and evaluation both make their prompts here."""
        try:
            return self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, enable_thinking=self.thinking, return_dict=False
            )
        except jinja2.TemplateError as error:
            roles = ", ".join(dict.fromkeys(message["role"] for chat in chats for message in chat))
            raise TandemError(
                f"The chat template of {self.name} refuses these problems, whose messages have the roles {roles}: "
                f"{error}. Change those messages in the problem file, or take another model."
            ) from error

    def with_thinking(self, wanted: bool) -> "Model":
        if wanted == self.thinking:
            return self
        other = replace(self, thinking=wanted)
        if wanted and other.prompt_ids([ANY_CHAT]) == self.prompt_ids([ANY_CHAT]) and not other.decoder.opening:
            raise TandemError(f"THINKING would have no effect: the chat template of {self.name} has no thinking mode.")
        return other

    def with_template(self, template: str | None, stop_at: str | None = None) -> "Model":
        """Return the model with this chat template, and this stop string, in place of its own."""
        if not (template or stop_at):
            return self
        return replace(self, template=template or self.template, stop_at=stop_at or self.stop_at)

    def as_trained(self) -> "Model":
        """Return the model with thinking turned on, if it is a checkpoint of a run that trained with thinking."""
        run = RunFolder.that_saved(self.folder)
        return self.with_thinking(bool(run and run.description()["settings"]["tandem"]["thinking"]))

    def in_role(self, role: RoleSettings, senior: "Model") -> "Model":
        """Return the model with the chat template and thinking mode that it has in one of a recipe's further roles."""
        if role.kind == "frozen":  # It is given the senior's prompts.
            return replace(self, template=senior.template, thinking=senior.thinking)
        return (self if role.kind == "trained" else self.as_trained()).with_template(role.chat_template, role.stop_at)

    def as_junior_of(self, senior: "Model") -> "Model":
        """Return the model with the senior's chat template, or with its own if it is sent text."""
        prompted_alike = replace(self, template=senior.template, thinking=senior.thinking)
        return replace(prompted_alike, template=None) if is_sent_text(prompted_alike, senior) else prompted_alike

    def require_template_takes(self, chats: list[Messages]) -> None:
        """Raise TandemError if the chat template refuses any of these chats.

        One chat is tried for each order of roles.
        """
        self.prompt_ids(list({tuple(message["role"] for message in chat): chat for chat in chats}.values()))

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.tokenizer, self.prompt_ids([ANY_CHAT])[0])

    def text(self, token_ids: list[int]) -> str:
        """Return the text of a response."""
        return self.decoder.text(token_ids)

    def pieces(self, token_ids: list[int]) -> list[str]:
        """Return each token's part of a response's text."""
        return self.decoder.pieces(token_ids)

    @cached_property
    def end_of_text_ids(self) -> set[int]:
        generation = self.folder / "generation_config.json"
        stated = read_json(generation) if generation.exists() else self.config.get("text_config", {}) | self.config
        ids = stated.get("eos_token_id")
        return {self.tokenizer.eos_token_id, *(ids if isinstance(ids, list) else [ids])} - {None}

    @cached_property
    def stop_strings(self) -> tuple[str, ...]:
        """The texts that end a response, as generation_config.json states them for Transformers."""
        generation = self.folder / "generation_config.json"
        stated = self.stop_at or (generation.exists() and read_json(generation).get("stop_strings")) or []
        return tuple(filter(None, [stated] if isinstance(stated, str) else stated))

    @property
    def shape(self) -> dict[str, Any]:
        config: dict[str, Any] = self.text_config | {"architectures": self.config.get("architectures")}
        needed = ("architectures", "num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")
        if missing := [key for key in needed if not config.get(key)]:
            raise TandemError(f"The config of {self.name} has no {missing[0]}, so it is no decoder that we know.")
        heads = config["num_attention_heads"]
        return {
            "architecture": config["architectures"][0],
            "layers": config["num_hidden_layers"],
            "width": config["hidden_size"],
            "mlp width": config.get("moe_intermediate_size")
            or config.get("intermediate_size")
            or 4 * config["hidden_size"],
            "heads": heads,
            "key-value heads": config.get("num_key_value_heads") or heads,
            "head size": config.get("head_dim") or config["hidden_size"] // heads,
            "vocabulary": config["vocab_size"],
        }

    def require_context(self, tokens: int) -> None:
        if tokens > (limit := self.context_tokens):
            raise TandemError(
                f"Prompt and response may reach {tokens} tokens, but {self.name} holds {limit}. Lower the token budget."
            )


def config_class(model_type: str | None) -> Any:
    """Return Transformers' class for such a config, or None. AutoConfig will not do, as vLLM puts its own there."""
    import transformers
    from transformers.models.auto.configuration_auto import CONFIG_MAPPING_NAMES

    return getattr(transformers, CONFIG_MAPPING_NAMES[model_type]) if model_type in CONFIG_MAPPING_NAMES else None


def base_model(device: hardware.Device | None = None) -> str:
    return CPU_MODEL if (device or hardware.device()) == "cpu" else PAPER_MODEL


def is_sent_text(junior: Model, senior: Model) -> bool:
    """Say whether a junior in training has a tokenizer of its own, so that text must cross each handoff."""
    return junior.folder != senior.folder and junior.vocabulary_hash != senior.vocabulary_hash


def require_same_token_ids(first: Model, second: Model, names_may_differ: bool = False) -> None:
    """Raise TandemError unless the two models can read each other's token ids, and end a text on the same ones."""
    if first.folder == second.folder:
        return
    if first.vocabulary_hash != second.vocabulary_hash:
        (_require_compatible_vocabularies if names_may_differ else _refuse_vocabularies)(first, second)
    if first.end_of_text_ids != second.end_of_text_ids:
        raise TandemError(
            f"{first.name} ends a text on the ids {sorted(first.end_of_text_ids)}, and {second.name} on "
            f"{sorted(second.end_of_text_ids)}, so one would write on past the other's end-of-text token. Give both "
            "the same eos_token_id in generation_config.json."
        )


def require_same_network(senior: Model, junior: Model) -> None:
    """Raise TandemError unless the junior has the senior's architecture, without which it cannot take the senior's
    weights.
    """
    from transformers import AutoConfig

    ours, theirs = (AutoConfig.from_pretrained(model.folder).to_dict() for model in (senior, junior))
    for key in sorted(ours.keys() | theirs.keys()):
        if ours.get(key) != theirs.get(key) and not BOOKKEEPING.search(key):
            raise TandemError(
                f"JUNIOR_REFRESH gives the junior the senior's weights, but the two differ in {key} "
                f"({ours.get(key)} and {theirs.get(key)})."
            )


def _require_compatible_vocabularies(first: Model, second: Model) -> None:
    ours, theirs = first.tokenizer.get_vocab(), second.tokenizer.get_vocab()
    if any(theirs.get(token, index) != index for token, index in ours.items()):
        raise TandemError("Only token ids cross a handoff, so the tokens that both models have must have equal ids.")
    for writer, reader in ((first, second), (second, first)):
        if len(writer.tokenizer) > reader.shape["vocabulary"]:
            raise TandemError(
                f"{writer.name} has {len(writer.tokenizer)} tokens, and {reader.name} can read only the first "
                f"{reader.shape['vocabulary']}. Only the names of tokens may differ."
            )


def _refuse_vocabularies(first: Model, second: Model) -> None:
    ours, theirs = first.tokenizer.get_vocab(), second.tokenizer.get_vocab()
    token = min(token for token in ours.keys() | theirs.keys() if ours.get(token) != theirs.get(token))
    raise TandemError(
        f"The tokenizers of {first.name} and {second.name} differ: {token!r} is id {ours.get(token)} in one and "
        f"{theirs.get(token)} in the other. The two models exchange token ids, so they must share a tokenizer."
    )


def _download(name: str, revision: str | None, patterns: list[str], show_progress: bool = False) -> Path:
    import httpx
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import disable_progress_bars, enable_progress_bars

    (enable_progress_bars if show_progress else disable_progress_bars)()
    is_offline = constants.HF_HUB_OFFLINE or not network.answers(constants.ENDPOINT)
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=is_offline))
    except (OSError, ValueError, httpx.HTTPError) as error:
        unfetched = "it cannot be reached, and the model is not cached. Run `tandem fetch` where there is a network."
        reason = unfetched if is_offline and isinstance(error, OSError) else str(error).strip().splitlines()[0]
        asked = f"{name}@{revision}" if revision else name
        raise TandemError(f"Model {asked} is no local folder, and the Hub did not supply it: {reason}") from error
