"""The families of models that may take part in training. docs/MODELS.md says how each one is tested.

Training packs several rollouts into one row, has vLLM sample what Transformers then scores, and counts memory from a
config. For any other kind of model one of these can go wrong without an error.
"""

from dataclasses import dataclass

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.models.model import Model

FULL, WINDOWED, LINEAR = "full_attention", "sliding_attention", "linear_attention"  # as in a config's layer_types
ROTARY_SCALINGS = ("default", "linear", "llama3", "yarn")
# Variants that no published model of these families has, by the key that turns each on.
UNTESTED_VARIANTS = (
    "use_sliding_window",
    "use_bidirectional_attention",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "mlp_only_layers",
)
VISION_MODULES = ("visual", "vision_tower", "multi_modal_projector")


@dataclass(frozen=True)
class Family:
    title: str
    architecture: str
    layer_types: tuple[str, ...] = (FULL,)


FAMILIES = {  # by a config's model_type
    "llama": Family("Llama", "LlamaForCausalLM"),
    "qwen2": Family("Qwen2", "Qwen2ForCausalLM"),
    "qwen3": Family("Qwen3", "Qwen3ForCausalLM"),
    "qwen3_moe": Family("Qwen3 MoE", "Qwen3MoeForCausalLM"),
    "qwen3_5": Family("dense Qwen3.5", "Qwen3_5ForConditionalGeneration", (FULL, LINEAR)),
    "gemma3_text": Family("Gemma 3", "Gemma3ForCausalLM", (FULL, WINDOWED)),
    "gemma3": Family("Gemma 3", "Gemma3ForConditionalGeneration", (FULL, WINDOWED)),
    "smollm3": Family("SmolLM3", "SmolLM3ForCausalLM"),
}


def require_tested_family(model: Model) -> None:
    if obstacle := why_untested(model) or _untested_scaling(model):
        titles = ", ".join(dict.fromkeys(family.title for family in FAMILIES.values()))
        raise TandemError(
            f"{model.name} cannot take part in training, as {obstacle}. Tests cover {titles}. "
            "Any model that vLLM runs can still be evaluated."
        )


def why_untested(model: Model) -> str | None:
    """Return what sets the model's layers apart from those that tests cover, or None if nothing does."""
    kind, architecture = model.config.get("model_type"), next(iter(model.config.get("architectures") or ()), None)
    if kind not in FAMILIES or architecture != FAMILIES[kind].architecture:
        return f"no test covers its family, {kind} ({architecture})"
    config = model.text_config
    layer_types = set(config.get("layer_types") or [FULL])
    if others := layer_types - set(FAMILIES[kind].layer_types):
        return f"it has layers of {min(others)}"
    if FULL not in layer_types:
        return "it has no layer of full attention"
    if variant := next((key for key in UNTESTED_VARIANTS if config.get(key)), None):
        return f"its config sets {variant}"
    return "only some of its layers have experts" if config.get("decoder_sparse_step", 1) != 1 else None


def _untested_scaling(model: Model) -> str | None:
    rotary, layer_types = model.text_config.get("rope_parameters") or {}, model.text_config.get("layer_types") or [FULL]
    scalings = {rotary.get(layers, rotary).get("rope_type", "default") for layers in layer_types}
    if others := scalings - set(ROTARY_SCALINGS):
        return f"no test covers its rotary scaling, {min(others)}"
    return None


def is_for_vision(name: str) -> bool:
    """Say whether a weight or a module belongs to a vision tower. Text never passes it, so it is never trained."""
    return not set(name.split(".")).isdisjoint(VISION_MODULES)
