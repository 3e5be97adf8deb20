"""The precision and the chat template of what a save leaves in hf/."""

from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from tandem_rlvr.core.files import read_json, replacing, write_json


def set_precision(folder: Path, dtype: str) -> None:
    """verl writes the trainer's float32 weights under a config that says bfloat16, which `from_pretrained` obeys."""
    if dtype != "float32":
        for file in list(folder.glob("*.safetensors")):
            weights = {
                name: weight.to(getattr(torch, dtype)) if weight.is_floating_point() else weight
                for name, weight in load_file(file).items()
            }
            with replacing(file) as rounded:
                save_file(weights, rounded, metadata={"format": "pt"})
    write_json(folder / "config.json", read_json(folder / "config.json") | {"dtype": dtype})


def set_template(folder: Path, template: str | None) -> None:
    """Transformers prefers this file to a template in the tokenizer's config."""
    if template:
        with replacing(folder / "chat_template.jinja") as file:
            file.write_text(template, encoding="utf-8")
