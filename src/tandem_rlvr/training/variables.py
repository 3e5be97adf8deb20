"""The launchers' environment variables, and the setting that each one stands for."""

import difflib
import os
from collections.abc import Mapping
from typing import Any

from tandem_rlvr.errors import TandemError
from tandem_rlvr.variables import read_variable

ACTOR, ROLLOUT, TEAM = "actor_rollout_ref.actor", "actor_rollout_ref.rollout", "tandem.team"

# Where two variables name one setting, the later wins.
SETTINGS: list[tuple[str, str, type]] = [
    ("BASE_MODEL", "actor_rollout_ref.model.path", str),
    ("POLICY_MODEL", "actor_rollout_ref.model.path", str),
    ("TRAIN_FILES", "data.train_files", str),
    ("VAL_FILES", "data.val_files", str),
    ("SEED", "tandem.seed", int),
    ("LR", f"{ACTOR}.optim.lr", float),
    ("CLIP_RATIO", f"{ACTOR}.clip_ratio", float),
    ("TRAIN_BATCH", "data.train_batch_size", int),
    ("MINI_BATCH", f"{ACTOR}.ppo_mini_batch_size", int),
    ("MAX_PROMPT", "data.max_prompt_length", int),
    ("MAX_RESPONSE", "data.max_response_length", int),
    ("ROLLOUT_N", f"{ROLLOUT}.n", int),
    ("ROLLOUT_TEMP", f"{ROLLOUT}.temperature", float),
    ("PPO_MAX_TOKEN", f"{ACTOR}.ppo_max_token_len_per_gpu", int),
    ("TOTAL_EPOCHS", "trainer.total_epochs", int),
    ("TOTAL_STEPS", "trainer.total_training_steps", int),
    ("TEST_FREQ", "trainer.test_freq", int),
    ("SAVE_FREQ", "trainer.save_freq", int),
    ("MAX_CKPT_KEEP", "trainer.max_actor_ckpt_to_keep", int),
    ("PROJECT_NAME", "trainer.project_name", str),
    ("EXP_NAME", "trainer.experiment_name", str),
    ("CKPT_DIR", "trainer.default_local_dir", str),
    ("TRAIN_GPUS", "trainer.n_gpus_per_node", int),
    ("ROLLOUT_GPU_UTIL", f"{ROLLOUT}.gpu_memory_utilization", float),
    ("ENFORCE_EAGER", f"{ROLLOUT}.enforce_eager", bool),
    ("OFFLOAD", f"{ACTOR}.fsdp_config.param_offload", bool),
    ("VAL_DO_SAMPLE", f"{ROLLOUT}.val_kwargs.do_sample", bool),
    ("VAL_N", f"{ROLLOUT}.val_kwargs.n", int),
    ("VAL_TEMP", f"{ROLLOUT}.val_kwargs.temperature", float),
    ("VAL_TOP_P", f"{ROLLOUT}.val_kwargs.top_p", float),
    ("VAL_TOP_K", f"{ROLLOUT}.val_kwargs.top_k", int),
    ("BASE_MODEL", f"{TEAM}.junior", str),
    ("JUNIOR_MODEL", f"{TEAM}.junior", str),
    ("ENGINE", f"{TEAM}.engine", str),
    ("SELECTION", f"{TEAM}.schedule.name", str),
    ("SCHEDULE", f"{TEAM}.schedule.name", str),
    ("PROB_PRIMARY", f"{TEAM}.schedule.senior_probability", float),
    ("MAX_GAP_TOKENS", f"{TEAM}.schedule.max_gap_tokens", int),
    ("CHUNK_SIZE", f"{TEAM}.schedule.chunk_size", int),
]
READ_ELSEWHERE = ("PROFILE", "CKPT_ROOT", "DATA_ROOT", "TANDEM_ENV_BIN", "TANDEM_DEVICE")
# The authors' variables that mean nothing here: the values that do no harm, and why others are refused.
REFUSED = {
    "BOUNDARY_IDS_PATH": ((), "boundary tokens are derived from the tokenizer"),
    "FROZEN_GPU": (("1",), "the junior takes the card after the trainer's; order the cards with GPUS"),
    "JR_TKN_WEIGHT": (("0", "0.0"), "junior tokens always have weight 0"),
    "KL_COEF": (("0", "0.0"), "these arms have no KL term; see actor_rollout_ref.actor.use_kl_loss"),
}
OTHER_PROGRAMS = ("SCHEDULER", "DATAROOT", "DATA_ROOTS")


def given_settings() -> dict[str, Any]:
    """The settings that the variables give, by dotted key."""
    given = {name: text.strip() for name, text in os.environ.items() if text.strip()}
    _refuse_mistakes(given)
    return {key: read_variable(name, kind) for name, key, kind in SETTINGS if name in given}


def label(key: str) -> str:
    """How to call a setting in a message."""
    return next((f"{name} ({key})" for name, setting, _ in reversed(SETTINGS) if setting == key), key)


def _refuse_mistakes(given: Mapping[str, str]) -> None:
    known = {name for name, _, _ in SETTINGS} | {*READ_ELSEWHERE, *REFUSED}
    for name, text in given.items():
        if name in REFUSED and text not in REFUSED[name][0]:
            raise TandemError(f"{name}={text} is not supported: {REFUSED[name][1]}.")
        if name in known and "${" in text:
            raise TandemError(f"{name}={text} holds '${{', which verl would read as a reference to another setting.")
        if name not in known and name not in OTHER_PROGRAMS and len(name) >= 7:
            for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.9):
                raise TandemError(f"{name} is set, but is no setting. Did you mean {meant}? If not, unset it.")
    if len({given[name] for name in ("SCHEDULE", "SELECTION") if name in given}) > 1:
        raise TandemError("SCHEDULE and SELECTION are one setting, and they disagree.")
