"""The kinds of model that may take part in training. tests/models/test_families.py covers each one.

Training packs several rollouts into one row, has vLLM sample what Transformers then scores, and counts memory as for a
dense decoder. For any other kind of model one of these can go wrong without an error.
"""

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.models.model import Model

FAMILIES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
ROTARY_SCALINGS = ("default", "linear", "llama3", "yarn")


def require_tested_family(model: Model) -> None:
    if obstacle := _obstacle(model):
        raise TandemError(
            f"{model.name} cannot take part in training, as {obstacle}. Tests cover dense Llama, Qwen2 and Qwen3 "
            "models with full attention. Any model that vLLM runs can still be evaluated."
        )


def _obstacle(model: Model) -> str | None:
    config = model.config
    family, architecture = config.get("model_type"), next(iter(config.get("architectures") or ()), None)
    if family not in FAMILIES or architecture != FAMILIES[family]:
        return f"no test covers its family, {family} ({architecture})"
    if others := set(config.get("layer_types") or ()) - {"full_attention"}:
        return f"it has layers of {min(others)}"
    if config.get("use_sliding_window"):
        return "it has sliding-window attention"
    rotary = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if (scaling := rotary.get("rope_type", rotary.get("type", "default"))) not in ROTARY_SCALINGS:
        return f"no test covers its rotary scaling, {scaling}"
    return None
