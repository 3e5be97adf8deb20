"""verl's SFT trainer on a warm-up's demonstrations, with our FSDP engine and its guards."""

import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import torch
from hydra import compose, initialize_config_module
from omegaconf import DictConfig, OmegaConf
from verl.trainer.sft_trainer import SFTTrainer
from verl.utils import distributed
from verl.utils import tensordict_utils as tu

from tandem_rlvr.core.files import json_line, read_journal, read_json, write_jsonl
from tandem_rlvr.stack import hardware, rendezvous
from tandem_rlvr.training.backend import export
from tandem_rlvr.training.backend.worker.fsdp_engine import FORWARD_SAVINGS
from tandem_rlvr.training.warm_up.folder import WarmUpFolder

LINES_SHOWN = 40


def train(folder: WarmUpFolder, say: Callable[[str], None]) -> None:
    config = _config(folder)
    if os.environ["RANK"] == "0":
        _store = rendezvous.open_on_loopback(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if config.trainer.device == "cpu":  # verl would name the CPU's backend twice
        torch.distributed.init_process_group("cpu:gloo")
    else:
        distributed.initialize_global_process_group()
    WarmUp(config, folder, say).fit()
    distributed.destroy_global_process_group()


def _config(folder: WarmUpFolder) -> DictConfig:
    description = read_json(folder.description)
    asked, job = description["asked"], description["job"]
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("sft_trainer_engine")
    settings = {
        "model.path": job["folder"],
        "model.override_config.attn_implementation": job["attention"],
        "engine.strategy": "fsdp2",
        "engine.use_torch_compile": False,
        "optim.lr": asked["lr"],
        "optim.lr_scheduler_type": "cosine",
        "optim.lr_warmup_steps_ratio": 0.1,
        "optim.override_optimizer_config": {"fused": True},
        "data.train_batch_size": asked["batch"],
        "data.max_token_len_per_gpu": asked["max_length"],
        "data.num_workers": 0,
        "trainer.device": "cpu" if job["device"] == "cpu" else "cuda",
        "trainer.default_local_dir": str(folder.state),
        "trainer.logger": ["console"],
        "trainer.seed": asked["seed"],
        "trainer.total_epochs": 1,
        "trainer.total_training_steps": asked["steps"],
        "trainer.save_freq": job["save_every"],
    }
    if hardware.compute_dtype(job["device"]) == "float32":
        settings["engine.mixed_precision.param_dtype"] = "fp32"
    for key, value in settings.items():
        OmegaConf.update(config, key, value, force_add=True)
    return config


class Demonstrations:
    """The demonstrations, with all passes over them as one epoch, since verl skips an epoch if it resumes at
    its end.
    """

    def __init__(self, file: Path, reads: int, seed: int) -> None:
        self._table, self._reads = pq.read_table(file, columns=["tokens", "prompt"]), reads
        self._order = random.Random(seed).sample(range(len(self._table)), len(self._table))

    def __len__(self) -> int:
        return self._reads

    def __getitem__(self, place: int) -> dict[str, torch.Tensor]:
        (row,) = self._table.slice(self._order[place % len(self._order)], 1).to_pylist()
        positions = torch.arange(len(row["tokens"]))
        written = (positions >= row["prompt"]).long()
        masks = {"loss_mask": written, "response_mask": written}  # verl's loss reads one, and our engine the other
        return {"input_ids": torch.tensor(row["tokens"]), "position_ids": positions, **masks}


class WarmUp(SFTTrainer):
    def __init__(self, config: DictConfig, folder: WarmUpFolder, say: Callable[[str], None]) -> None:
        self.folder, self.say = folder, say
        super().__init__(config)
        self.step = self.resume_global_step
        self._verls_step, self.training_client.train_batch = self.training_client.train_batch, self._step
        self._verls_save, self.ckpt_handler.save_checkpoint = self.ckpt_handler.save_checkpoint, self._save
        if self.rank == 0:
            write_jsonl(folder.metrics, [row for row in read_journal(folder.metrics) if row["step"] <= self.step])
            say(f"Resuming after step {self.step}" if self.step else "Starting")

    def _build_dataset(self) -> None:
        reads = self.config.trainer.total_training_steps * self.config.data.train_batch_size
        self.train_dataset = Demonstrations(self.folder.demonstrations, reads, self.config.trainer.seed)
        self.val_dataset = None

    def _step(self, data: Any) -> Any:
        tu.assign_non_tensor(data, **dict.fromkeys(FORWARD_SAVINGS, True))
        output = self._verls_step(data=data)
        self.step += 1
        if self.rank == 0:
            row = {name: float(tu.get(output, "metrics")[name]) for name in ("loss", "grad_norm", "lr")}
            with self.folder.metrics.open("a") as lines:
                lines.write(json_line({"step": self.step} | row))
            if self.step == 1 or self.step % max(1, self.total_training_steps // LINES_SHOWN) == 0:
                self.say(f"step {self.step}/{self.total_training_steps}  loss {row['loss']:.4f}")
        return output

    def _save(self, step: int) -> None:
        if step < self.total_training_steps:
            self._verls_save(step)
            older = [save for save in self.folder.state.glob("global_step_*") if save.name != f"global_step_{step}"]
            for save in older if self.rank == 0 else ():  # verl would prune before the new one is whole
                shutil.rmtree(save)
            return
        self.engine.checkpoint_manager.checkpoint_save_contents = ["hf_model"]
        self.engine.save_checkpoint(str(self.folder.state / "last"), global_step=step)
        if self.rank == 0:
            export.set_precision(model := self.folder.state / "last/huggingface", "float32")
            export.set_template(model, read_json(self.folder.description)["job"]["chat_template"])
            model.rename(self.folder.model)
