"""The launchers' environment variables, and the setting that each one stands for."""

import difflib
import os
import sys
from collections.abc import Mapping
from typing import Any

from tandem_rlvr.errors import TandemError
from tandem_rlvr.training import rewards
from tandem_rlvr.variables import read_variable

ACTOR, ROLLOUT, TEAM = "actor_rollout_ref.actor", "actor_rollout_ref.rollout", "tandem.team"
REWARD = "reward.custom_reward_function"

# Where two variables name one setting, the later wins.
SETTINGS: list[tuple[str, str, type]] = [
    ("BASE_MODEL", "actor_rollout_ref.model.path", str),
    ("POLICY_MODEL", "actor_rollout_ref.model.path", str),
    ("TRAIN_FILES", "data.train_files", str),
    ("VAL_FILES", "data.val_files", str),
    ("EXAMPLES", "tandem.examples", int),
    ("DROP_ODD_ROWS", "tandem.drop_odd_rows", bool),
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
    ("EXPORT_DTYPE", "tandem.export_dtype", str),
    ("CHECK_FIT", "tandem.check_fit", bool),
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
    ("DYNAMIC_SAMPLING", "algorithm.filter_groups.enable", bool),
    ("MAX_GEN_BATCHES", "algorithm.filter_groups.max_num_gen_batches", int),
    ("LORA_RANK", "actor_rollout_ref.model.lora_rank", int),
    ("RAY_ADDRESS", "ray_kwargs.ray_init.address", str),
    ("NNODES", "trainer.nnodes", int),
    ("TENSOR_PARALLEL", f"{ROLLOUT}.tensor_model_parallel_size", int),
    ("KL_COEF", f"{ACTOR}.kl_loss_coef", float),
    ("KL_LOSS_TYPE", f"{ACTOR}.kl_loss_type", str),
    ("BASE_MODEL", f"{TEAM}.junior", str),
    ("JUNIOR_MODEL", f"{TEAM}.junior", str),
    ("ENGINE", f"{TEAM}.engine", str),
    ("SELECTION", f"{TEAM}.schedule.name", str),
    ("SCHEDULE", f"{TEAM}.schedule.name", str),
    ("PROB_PRIMARY", f"{TEAM}.schedule.senior_probability", float),
    ("MAX_GAP_TOKENS", f"{TEAM}.schedule.max_gap_tokens", int),
    ("CHUNK_SIZE", f"{TEAM}.schedule.chunk_size", int),
    ("JR_TKN_WEIGHT", f"{TEAM}.junior_token_weight", float),
    ("JUNIOR_REPLICAS", f"{TEAM}.junior_replicas", int),
    ("VAL_AS_TEAM", f"{TEAM}.validate", bool),
]
READ_ELSEWHERE = ("PROFILE", "REWARD", "CKPT_ROOT", "DATA_ROOT", "TANDEM_ENV_BIN", "TANDEM_DEVICE")
# The authors' variables that mean nothing here: the values that do no harm, and why others are refused.
REFUSED = {
    "BOUNDARY_IDS_PATH": ((), "boundary tokens are derived from the tokenizer"),
    "FROZEN_GPU": (("1",), "the junior takes the card after the trainer's; order the cards with GPUS"),
}
OTHER_PROGRAMS = ("SCHEDULER", "DATAROOT", "DATA_ROOTS")
# Other programs have names close to these.
COMMON_WORDS = {"EXAMPLES", "REWARD", "NNODES", "LORA_RANK", "TENSOR_PARALLEL"}


def given_settings(arm: str) -> dict[str, Any]:
    """The settings that the variables give this arm, by dotted key."""
    given = {name: text.strip() for name, text in os.environ.items() if text.strip()}
    _refuse_mistakes(given)
    found = {key: read_variable(name, kind) for name, key, kind in SETTINGS if name in given and _has(arm, key)}
    if arm != "kl_reg" and read_variable("KL_COEF", float):
        raise TandemError(f"KL_COEF={given['KL_COEF']} is set, but {arm} has no KL term. Run kl_reg, or unset it.")
    if unused := [name for name, key, _ in SETTINGS if name in given and name != "BASE_MODEL" and not _has(arm, key)]:
        print(f"note: {arm} has no use for {', '.join(unused)}.", file=sys.stderr)
    if "REWARD" in given:
        found |= {f"{REWARD}.{key}": value for key, value in rewards.located(given["REWARD"]).items()}
    return found


def _has(arm: str, key: str) -> bool:
    if key.startswith(TEAM):
        return arm == "tandem_grpo"
    return arm == "kl_reg" or not key.startswith(f"{ACTOR}.kl_loss")


def label(key: str) -> str:
    """How to call a setting in a message."""
    if key.startswith(REWARD):
        return f"REWARD ({key})"
    return next((f"{name} ({key})" for name, setting, _ in reversed(SETTINGS) if setting == key), key)


def _refuse_mistakes(given: Mapping[str, str]) -> None:
    known = {name for name, _, _ in SETTINGS} | {*READ_ELSEWHERE, *REFUSED}
    for name, text in given.items():
        if name in REFUSED and text not in REFUSED[name][0]:
            raise TandemError(f"{name}={text} is not supported: {REFUSED[name][1]}.")
        if name in known and "${" in text:
            raise TandemError(f"{name}={text} holds '${{', which verl would read as a reference to another setting.")
        if name not in known and name not in OTHER_PROGRAMS and len(name) >= 7 and not name.startswith("RAY_"):
            for meant in difflib.get_close_matches(name, known - COMMON_WORDS, n=1, cutoff=0.9):
                raise TandemError(f"{name} is set, but is no setting. Did you mean {meant}? If not, unset it.")
    if len({given[name] for name in ("SCHEDULE", "SELECTION") if name in given}) > 1:
        raise TandemError("SCHEDULE and SELECTION are one setting, and they disagree.")
