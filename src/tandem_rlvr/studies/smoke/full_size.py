"""The stage `size`: two steps of tandem and of its control at the paper's size, on random weights."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import write_jsonl
from tandem_rlvr.core.registry import registry
from tandem_rlvr.models import tiny
from tandem_rlvr.models.model import PAPER_MODEL
from tandem_rlvr.models.shapes import DEFAULT_SHAPES, Shape
from tandem_rlvr.stack import hardware, machine
from tandem_rlvr.studies.smoke.engines import Passed
from tandem_rlvr.studies.smoke.front_door import FrontDoor, printed_by
from tandem_rlvr.studies.smoke.peaks import GIB, Peaks
from tandem_rlvr.studies.smoke.training import gaps_in_words

HEAD_SIZE = 128
# The stage takes the shape of the first of these models for which the GPU and the host have so many GiB.
ROOM_NEEDED = {PAPER_MODEL: (78, 95), "Qwen/Qwen3-1.7B": (39, 45), "Qwen/Qwen3-0.6B": (0, 0)}
CPU_SHAPE = Shape(4, 256, 768, 512, 256, 4096, tied=True, normalises_heads=True)
# A quarter of the paper's 3,000 tokens keeps the stage short, and still fills every micro-batch of the update.
RESPONSE_TOKENS = {"gpu": 750, "cpu": 64}
MOST_OVER_ESTIMATE = 1.1


def check_full_size(folder: Path, passed: Passed) -> None:
    device, door = hardware.device(), FrontDoor(folder)
    name, shape = _largest_shape()
    passed(f"the model has random weights, and the shape of {name}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # so that its CUDA context goes again
        pool.submit(write_random_model, folder / "model", shape, "cuda" if device == "gpu" else "cpu").result()
    variables = launch_of(folder, device)
    last_steps = {}
    for recipe in (registry().HEADLINE, registry().CONTROL):
        needs = json.loads(door.train(recipe, variables, "--dry-run", "--json"))["needs_gib"]
        launcher = door.start_training(recipe, variables)
        with Peaks(launcher.pid) as peaks:
            printed_by(launcher)
        rows = door.run_of(recipe).metrics()
        last_steps[recipe] = last = rows[-1]  # the first step also warms up, and checks the junior
        passed(f"{recipe}: a step in {last['timing_s/step']:.1f} s; {gaps_in_words(rows)}")
        passed(f"{recipe}: {_require_within_estimate(peaks, needs)}")
    decoding, step = (
        _for_each_token(last_steps[registry().HEADLINE], timer) / _for_each_token(last_steps[registry().CONTROL], timer)
        for timer in ("timing_s/gen", "timing_s/step")
    )
    passed(f"for each sampled token, tandem takes {decoding:.2f} times the control's decoding and {step:.2f} its step")


def _largest_shape() -> tuple[str, Shape]:
    if hardware.device() == "cpu":
        return f"a Qwen3 of {CPU_SHAPE.layers} layers", CPU_SHAPE
    gpu, host = hardware.usable_gpus()[0].memory_bytes / GIB, machine.free_memory() / GIB
    name = next(name for name, needed in ROOM_NEEDED.items() if gpu >= needed[0] and host >= needed[1])
    return name, DEFAULT_SHAPES[name]


def launch_of(folder: Path, device: hardware.Device) -> dict[str, object]:
    """Write the problems, and return the variables of both runs. A coin is the reward, so that every group trains."""
    for name, numbers in (("train", range(64)), ("validation", range(64, 66))):
        write_jsonl(folder / f"{name}.jsonl", ({"problem": f"{31 * n} + {n}?", "answer": 32 * n} for n in numbers))
    files = {"TRAIN_FILES": folder / "train.jsonl", "VAL_FILES": folder / "validation.jsonl"}
    length = {"TOTAL_STEPS": 2, "SAVE_FREQ": 0, "TEST_FREQ": 0, "MAX_RESPONSE": RESPONSE_TOKENS[device]}
    return {"BASE_MODEL": folder / "model", "REWARD": "random", **files, **length}


def write_random_model(folder: Path, shape: Shape, device: str) -> None:
    """Write a model with random weights. It seldom ends a text, and one token in 50 ends a paragraph."""
    count = shape.vocabulary - len(tiny.tiny_tokenizer()) - tiny.PADDING_IDS
    words = [f"{tiny.SPACE}w{n}{2 * tiny.NEWLINE * (n % 50 == 0)}" for n in range(count)]
    sizes: dict[str, Any] = {"num_hidden_layers": shape.layers, "hidden_size": shape.width, "head_dim": HEAD_SIZE}
    sizes |= {"intermediate_size": shape.mlp_width, "tie_word_embeddings": shape.tied, "initializer_range": 0.02}
    sizes |= {
        "num_attention_heads": shape.query_width // HEAD_SIZE,
        "num_key_value_heads": shape.key_width // HEAD_SIZE,
    }
    with torch.device(device):
        tiny.tiny_model(folder, seed=0, further_words=words, **sizes)


def _require_within_estimate(peaks: Peaks, needs: dict[str, float]) -> str:
    on_gpu = [need for what, need in needs.items() if what.startswith("GPU")]
    compared = {"host memory": (peaks.host / GIB, needs["host memory"])}
    compared |= {"the GPU": (peaks.gpu / GIB, max(on_gpu))} if on_gpu else {}
    found = "; ".join(f"{where} {peak:.1f} GiB, estimated {need:.1f}" for where, (peak, need) in compared.items())
    if any(peak > MOST_OVER_ESTIMATE * need for peak, need in compared.values()):
        raise TandemError(f"The run took over a tenth more memory than its estimate: {found}.")
    return f"at the peak, {found}"


def _for_each_token(row: dict[str, float], timer: str) -> float:
    return row[timer] / row["response_length/mean"]
