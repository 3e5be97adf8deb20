"""Setting the precision, the chat template and the stop string of a checkpoint in hf/."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from tandem_rlvr.core.files import read_json, replacing, write_json


def set_precision(folder: Path, dtype: str) -> None:
    """Round a checkpoint to `dtype`, and say so in its config.

    verl writes float32 weights under a config that says bfloat16.
    """
    if dtype != "float32":
        for file in list(folder.glob("*.safetensors")):
            weights = {
                name: weight.to(getattr(torch, dtype)) if weight.is_floating_point() else weight
                for name, weight in load_file(file).items()
            }
            with replacing(file) as rounded:
                save_file(weights, rounded, metadata={"format": "pt"})
    config = read_json(folder / "config.json")
    nested = {part: config[part] | {"dtype": dtype} for part in ("text_config", "vision_config") if part in config}
    write_json(folder / "config.json", config | nested | {"dtype": dtype})


def set_template(folder: Path, template: str | None) -> None:
    """Give a checkpoint this chat template. Transformers prefers the file to a template in the tokenizer's config."""
    if template:
        with replacing(folder / "chat_template.jinja") as file:
            file.write_text(template, encoding="utf-8")


def set_stop_string(folder: Path, stop_at: str | None) -> None:
    """Give a checkpoint this stop string, so that an evaluation ends its responses where training did."""
    if stop_at:
        file = folder / "generation_config.json"
        write_json(file, (read_json(file) if file.exists() else {}) | {"stop_strings": [stop_at]})
