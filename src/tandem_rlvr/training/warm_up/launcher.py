"""`tandem warm-up`: check it, write its demonstrations, and start verl's SFT trainer."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tandem_rlvr.core.errors import TandemError, printable
from tandem_rlvr.core.files import exclusive, read_json, replacing, require_unused, write_json
from tandem_rlvr.core.problem import Problem, columns_hash, content_hash
from tandem_rlvr.core.variables import read_variable
from tandem_rlvr.data.sets import benchmarks
from tandem_rlvr.models.families import require_tested_family
from tandem_rlvr.models.model import CONFIGS, Model
from tandem_rlvr.models.shapes import Shape
from tandem_rlvr.models.update import FLOAT32, Update
from tandem_rlvr.runs import upgrade
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import environment, hardware, machine, versions
from tandem_rlvr.stack.install import has_flash_attention
from tandem_rlvr.training.launch import fit, overlap, processes, supervisor
from tandem_rlvr.training.launch.footprint import TRAINER_CONTEXT
from tandem_rlvr.training.warm_up.folder import WarmUpFolder, WarmUpSettings

DRIVER = "tandem_rlvr.training.backend.sft_driver"
FORMAT_VERSION = 1
ROWS_AT_ONCE = 1000


def warm_up(
    source: str,
    problems: list[Problem],
    demonstrations: Callable[[list[Problem], int], Iterator[dict[str, Any]]],
    model: Model,
    teacher: Model | None,
    settings: WarmUpSettings,
    out: Path,
    save_every: int,
) -> Path:
    """Fine-tune the model, and return the folder of the result.

    `demonstrations` gets the problems and the most tokens that one may have, and yields the rows to learn from.
    """
    folder = WarmUpFolder(out)
    require_tested_family(model)
    device, gpus = hardware.device(), hardware.usable_gpus()
    environment.require_stack(device)
    ranks = read_variable("TRAIN_GPUS", len(gpus) or 1)
    if ranks < 1 or (gpus and ranks > len(gpus)):
        raise TandemError(f"TRAIN_GPUS={ranks} must be from 1 to the number of usable GPUs, {len(gpus)}.")
    if settings.batch % ranks:
        raise TandemError(f"--batch={settings.batch} does not divide among {ranks} GPUs. Change it, or TRAIN_GPUS.")
    if model.tokenizer.eos_token_id is None:
        raise TandemError(f"The tokenizer of {model.name} has no end-of-text token, so it could not learn to stop.")
    avoided = _benchmarks_to_avoid(folder)
    problems = overlap.without_copies(problems, "training", benchmarks.read_built(avoided), "benchmark problems")
    asked = asdict(settings) | {"model": model.revision, "teacher": teacher and teacher.revision, "gpus": ranks}
    asked |= {"problems": content_hash(problems), "solutions": None if teacher else columns_hash(problems)}
    asked |= {CONFIGS: [each and each.configs_hash for each in (model, teacher)]}
    _require_same_or_new(folder, asked)
    with exclusive(out / ".lock", f"Another warm-up is writing {out}.") as lock:
        if not folder.model.exists():
            if read_variable("CHECK_FIT", True):
                fit.require(_needs(Shape.of(model), settings, folder, gpus[:ranks], ranks))
            for each in filter(None, (model, teacher)):
                each.fetch_weights()
            if not (folder.description.exists() and folder.demonstrations.exists()):
                limit = min(settings.max_length, model.context_tokens)
                _write(folder.demonstrations, demonstrations(problems, limit))
            attention = "flash_attention_2" if gpus and has_flash_attention() else "sdpa"
            job: dict[str, Any] = {
                "folder": str(model.folder),
                "attention": attention,
                "save_every": save_every,
                "device": device,
            }
            job["chat_template"] = model.template
            names = {"source": source, "model": model.name, "teacher": teacher and teacher.name}
            about = {"format_version": FORMAT_VERSION, "versions": versions.versions(), "names": names}
            write_json(folder.description, about | {"asked": asked, "job": job, overlap.COMPARED_WITH: avoided})
            count = pq.read_metadata(folder.demonstrations).num_rows
            reads = f"{settings.steps * settings.batch / count:,.1f} passes over {count:,} demonstrations"
            print(printable(f"Teaching {model.name}: {settings.steps} steps of {settings.batch}, {reads}"), flush=True)
            run = RunFolder(out)  # for its log
            variables = environment.engine_variables(device, True, False, run.log_file)
            variables |= processes.verl_variables(device) | {"CUDA_VISIBLE_DEVICES": ",".join(g.index for g in gpus)}
            supervisor.run_driver(DRIVER, run, variables, lock)
        if folder.state.exists():
            shutil.rmtree(folder.state)
    return folder.model


def _benchmarks_to_avoid(folder: WarmUpFolder) -> list[str]:
    """Return the benchmarks whose copies are left out. A warm-up that has begun keeps its own list, as a run does."""
    if read_variable("KEEP_OVERLAP", False):
        return []
    if folder.description.exists():
        return read_json(folder.description).get(overlap.COMPARED_WITH, [])
    return benchmarks.built_names()


def _require_same_or_new(folder: WarmUpFolder, asked: dict[str, Any]) -> None:
    if not folder.description.exists():
        if list(folder.path.glob("[!.]*")) != [folder.demonstrations] or not (folder.path / ".lock").exists():
            require_unused(folder.path, "Choose another --out.")
        return
    began = upgrade.warm_up_request(read_json(folder.description)["asked"], asked)
    if changed := [name for name, value in asked.items() if began[name] != value]:
        raise TandemError(f"{folder.path} holds a warm-up with other {', '.join(changed)}. Choose another --out.")


def _needs(
    shape: Shape, settings: WarmUpSettings, folder: WarmUpFolder, gpus: Sequence[hardware.Gpu], ranks: int
) -> list[fit.Need]:
    number_bytes = 2 if hardware.compute_dtype(hardware.device()) == "bfloat16" else FLOAT32
    peak = Update(shape, settings.max_length, settings.max_length, number_bytes, ranks).peak
    advice = "Use more GPUs, a smaller --model, or a lower --max-length."
    if gpus:
        free = min(gpu.memory_bytes - gpu.used_bytes for gpu in gpus)
        update = fit.Need("GPU, update", TRAINER_CONTEXT + peak, free, "free on a GPU", advice)
    else:
        update = fit.Need("host memory", ranks * peak, machine.free_memory(), "free", advice)
    two_saves = 2 * 3 * FLOAT32 * shape.parameters - machine.size_of([folder.state])
    return [update, fit.Need("disk", two_saves, machine.free_disk(folder.path), "free", "Choose another --out.")]


def _write(file: Path, rows: Iterator[dict[str, Any]]) -> None:
    columns = {"problem": pa.string(), "solution": pa.string(), "tokens": pa.list_(pa.int32()), "prompt": pa.int32()}
    with replacing(file) as unfinished, pq.ParquetWriter(unfinished, schema := pa.schema(columns)) as writer:
        while some := list(islice(rows, ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_pylist(some, schema))
