"""Every environment variable that a command reads, declared once. An empty variable counts as unset."""

import math
import os
import textwrap
from dataclasses import dataclass
from typing import Any, Literal

from tandem_rlvr.core.errors import TandemError

Command = Literal["train", "eval", "eval all"]
ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "model"))
TEAM, REWARD = "tandem.team", "reward.custom_reward_function"
GENERATOR = "tandem.generator"
BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
KINDS = {bool: "true or false", int: "a whole number", float: "a number"}
EVERYWHERE: tuple[Command, ...] = ("train", "eval", "eval all")


@dataclass(frozen=True)
class Variable:
    name: str
    kind: type
    meaning: str
    settings: tuple[str, ...] = ()  # the keys that it sets in training
    flag: str | None = None  # the flag of `tandem eval all` whose default it is
    commands: tuple[Command, ...] = ("train",)


def _setting(name: str, kind: type, meaning: str, *keys: str) -> Variable:
    return Variable(name, kind, meaning, keys)


def _flag(name: str, flag: str, meaning: str) -> Variable:
    return Variable(name, str, meaning, flag=flag, commands=("eval all",))  # argparse checks its text


def _shared(name: str, kind: type, meaning: str, *keys: str) -> Variable:
    return Variable(name, kind, meaning, keys, commands=EVERYWHERE)


# Where two variables name one setting, the later wins.
_DECLARED = (
    _setting("PROFILE", str, "auto, cpu, one-gpu or two-gpu"),
    _setting("BASE_MODEL", str, "where senior and junior start", f"{MODEL}.path", f"{TEAM}.junior", GENERATOR),
    _setting("POLICY_MODEL", str, "where the senior starts", f"{MODEL}.path"),
    _setting("JUNIOR_MODEL", str, "the frozen junior", f"{TEAM}.junior"),
    _setting("JUNIOR_POOL", str, "juniors, with commas between them; a rollout draws one", f"{TEAM}.pool"),
    _setting("JUNIOR_REFRESH", int, "steps after which the junior takes the senior's weights", f"{TEAM}.refresh_every"),
    _setting("GENERATOR_MODEL", str, "stv: whose attempts the verifier learns to judge", GENERATOR),
    _setting(
        "REFERENCE_MODEL", str, "stv: who writes the reference solutions that are missing", "tandem.reference_writer"
    ),
    Variable(
        "VERIFIER_MODEL",
        str,
        "who verifies, in vil, tango and evaluation; there by default the run's, else the model itself, or none",
        ("tandem.verifier",),
        "verifier",
        ("train", "eval all"),
    ),
    _setting("VERIFIER_MAX_PROMPT", int, "tango: by default MAX_PROMPT + MAX_RESPONSE", "tandem.verifier_max_prompt"),
    _setting("VERIFIER_MAX_RESPONSE", int, "tango: by default twice MAX_RESPONSE", "tandem.verifier_max_response"),
    _setting("VERIFIER_LR", float, "tango: by default LR", "tandem.verifier_lr"),
    _shared("THINKING", bool, "turn on the model's thinking mode", "tandem.thinking"),
    _setting("TRAIN_FILES", str, "problem files, with commas between them", "data.train_files"),
    _setting("VAL_FILES", str, "those to validate on", "data.val_files"),
    _setting("TEST_FILES", str, "those to evaluate the run on by default", "tandem.test_files"),
    _shared("KEEP_OVERLAP", bool, "train and evaluate on problems that are in both sets", "tandem.keep_overlap"),
    _setting("EXAMPLES", int, "worked examples before each problem", "tandem.examples"),
    _shared("DROP_ODD_ROWS", bool, "leave out a file's odd rows instead of refusing it", "tandem.drop_odd_rows"),
    _setting("REWARD", str, "math (correctness, for any task), composite, random, format or FILE.py:FUNCTION"),
    _setting(
        "REWARD_WEIGHTS", str, "composite: think=0.2,schema=0.2,leak=-0.5,constraints=0.2", "tandem.reward_weights"
    ),
    _shared("CODE_SANDBOX", str, "auto, bubblewrap, landlock, or unsafe to run code even where isolation fails"),
    _shared("VAL_REWARD", str, "what judges validation and evaluation: math, FILE.py:FUNCTION, or 1 for REWARD"),
    _setting("SELECTION", str, "the authors' name for SCHEDULE", f"{TEAM}.schedule.name"),
    _setting("SCHEDULE", str, "paragraph, sentence, word, bernoulli, chunk or FILE.py:NAME", f"{TEAM}.schedule.name"),
    _shared("FIRST_WRITER", str, "senior, junior or random", f"{TEAM}.schedule.first_writer"),
    _setting("PROB_PRIMARY", float, "word, bernoulli: the senior's chance", f"{TEAM}.schedule.senior_probability"),
    _setting("MAX_GAP_TOKENS", int, "word: the longest stretch without a draw", f"{TEAM}.schedule.max_gap_tokens"),
    _setting("CHUNK_SIZE", int, "chunk: tokens in a turn", f"{TEAM}.schedule.chunk_size"),
    _setting("JR_TKN_WEIGHT", float, "the weight of a junior's token in the loss", f"{TEAM}.junior_token_weight"),
    _setting("ENGINE", str, "auto, relay or paired", f"{TEAM}.engine"),
    _setting("JUNIOR_REPLICAS", int, "relay: the junior's engines", f"{TEAM}.junior_replicas"),
    _setting("SEED", int, "of data order, sampling and author draws", "tandem.seed"),
    _setting("LR", float, "the learning rate", f"{ACTOR}.optim.lr"),
    _setting("CLIP_RATIO", float, "PPO's clip", f"{ACTOR}.clip_ratio"),
    _setting("KL_COEF", float, "the weight of the KL term, in a recipe that has one", f"{ACTOR}.kl_loss_coef"),
    _setting("KL_LOSS_TYPE", str, "low_var_kl, kl, abs or mse", f"{ACTOR}.kl_loss_type"),
    _setting("LORA_RANK", int, "train an adapter of this rank", f"{MODEL}.lora_rank"),
    _setting("TRAIN_BATCH", int, "problems in a step", "data.train_batch_size"),
    _setting("MINI_BATCH", int, "problems in an optimiser update", f"{ACTOR}.ppo_mini_batch_size"),
    _setting("MINI_BATCH_ROWS", int, "or responses in one, in whole groups", "tandem.mini_batch_rows"),
    _setting("ROLLOUT_N", int, "rollouts of each problem", f"{ROLLOUT}.n"),
    _setting("ROLLOUT_TEMP", float, "their temperature", f"{ROLLOUT}.temperature"),
    _setting("MAX_PROMPT", int, "tokens in a prompt", "data.max_prompt_length"),
    _setting("MAX_RESPONSE", int, "tokens in a response", "data.max_response_length"),
    _setting("PPO_MAX_TOKEN", int, "tokens in a micro-batch", f"{ACTOR}.ppo_max_token_len_per_gpu"),
    _setting("DYNAMIC_SAMPLING", bool, "replace groups of equal rewards", "algorithm.filter_groups.enable"),
    _setting("MAX_GEN_BATCHES", int, "batches that a step may sample", "algorithm.filter_groups.max_num_gen_batches"),
    _setting("TOTAL_STEPS", int, "stop after so many steps", "trainer.total_training_steps"),
    _setting("TOTAL_EPOCHS", int, "or after so many passes over the problems", "trainer.total_epochs"),
    _setting("TEST_FREQ", int, "steps between validations; 0 for never", "trainer.test_freq"),
    _setting("VAL_N", int, "samples of each validation problem", f"{ROLLOUT}.val_kwargs.n"),
    _setting("VAL_DO_SAMPLE", bool, "false to validate greedily", f"{ROLLOUT}.val_kwargs.do_sample"),
    _setting("VAL_TEMP", float, "validation's temperature", f"{ROLLOUT}.val_kwargs.temperature"),
    _setting("VAL_TOP_P", float, "validation's top-p", f"{ROLLOUT}.val_kwargs.top_p"),
    _setting("VAL_TOP_K", int, "validation's top-k", f"{ROLLOUT}.val_kwargs.top_k"),
    _setting("VAL_AS_TEAM", bool, "also validate with the junior", f"{TEAM}.validate"),
    _setting("SAVE_FREQ", int, "steps between saves; 0 for never", "trainer.save_freq"),
    _setting("MAX_CKPT_KEEP", int, "resume states to keep; 0 for all", "trainer.max_actor_ckpt_to_keep"),
    _setting("EXPORT_DTYPE", str, "of the saved weights: float32 or bfloat16", "tandem.export_dtype"),
    _setting("EXP_NAME", str, "the run's folder under CKPT_ROOT", "trainer.experiment_name"),
    _setting("CKPT_DIR", str, "the run's folder, anywhere", "trainer.default_local_dir"),
    _setting("PROJECT_NAME", str, "in wandb", "trainer.project_name"),
    _setting("CHECK_FIT", bool, "refuse a run that does not fit", "tandem.check_fit"),
    _setting("TRAIN_GPUS", int, "cards that train, on each node", "trainer.n_gpus_per_node"),
    _setting("NNODES", int, "nodes that train", "trainer.nnodes"),
    _setting("RAY_ADDRESS", str, "a Ray cluster to join", "ray_kwargs.ray_init.address"),
    _setting("TENSOR_PARALLEL", int, "cards in an engine", f"{ROLLOUT}.tensor_model_parallel_size"),
    _setting("ROLLOUT_GPU_UTIL", float, "an engine's share of its card", f"{ROLLOUT}.gpu_memory_utilization"),
    _setting("OFFLOAD", bool, "keep the trainer's state in host memory", f"{ACTOR}.fsdp_config.param_offload"),
    _flag("MODEL", "model", "a Hub id, a checkpoint or a run folder; by default the latest run"),
    _flag("JUNIOR", "junior", "models, MODEL@URL or person, with commas between them; by default the run's"),
    Variable("JUNIOR_API_KEY", str, "of a junior behind an endpoint", commands=("eval", "eval all")),
    _flag("BENCHMARKS", "benchmarks", "names or problem files, with commas between them"),
    _flag("UNSEEN_BY", "unseen_by", "further runs, whose training and validation problems are left out"),
    Variable("MAX_GRADER_FAILURES", float, "the share of answers that may time out", commands=("eval", "eval all")),
    _flag("EXAMPLES_FROM", "examples_from", "the run whose worked examples to show"),
    _flag("TAG", "tag", "the results' folder under RESULTS_ROOT"),
    _flag("N", "n", "samples of each problem"),
    _flag("LIMIT", "limit", "the first so many problems of all"),
    _flag("LIMIT_PER_BENCHMARK", "limit_per_benchmark", "the first so many of each benchmark"),
    _flag("MAX_TOKENS", "max_tokens", "tokens in a response"),
    _flag("HANDOFF_SCHEDULE", "schedule", "who writes next in handoff"),
    _flag("PHASES", "phases", "of solo, handoff, legibility, refine, verify and first_error; by default the run's"),
    _flag("LABELLED_STEPS", "labelled_steps", "first_error: files in ProcessBench's format, with commas between them"),
    _flag("REFINE_PROTOCOL", "protocol", "refine: coverrl or stv; by default the run's"),
    _flag("REFINE_ROUNDS", "rounds", "refine: attempts in a chain, at most"),
    _flag("GPU_UTIL", "gpu_util", "an engine's share of its card"),
    Variable("SINGLE_GPU", bool, "use only the first card", commands=("eval all",)),
    _shared("ENFORCE_EAGER", bool, "compile nothing in the engines", f"{ROLLOUT}.enforce_eager"),
    _shared("GPU_CACHE_MB", int, "a fixed size for each engine's KV cache, on a GPU that other jobs use too"),
    _shared("GPUS", str, "the cards to use, in order"),
    _shared("CKPT_ROOT", str, "where runs are"),
    _shared("DATA_ROOT", str, "where built data sets are"),
    _shared("RESULTS_ROOT", str, "where results are"),
    _shared("TANDEM_DEVICE", str, "cpu or gpu, in place of what is detected"),
    _shared("TANDEM_ENV_BIN", str, "the scripts' environment, in place of .venv/bin"),
)
VARIABLES = {variable.name: variable for variable in _DECLARED}


def read_variable(name: str, default: Any = None) -> Any:
    """Its value, of the type that it is declared with."""
    text, kind = os.environ.get(name, "").strip(), VARIABLES[name].kind
    if text and not fits(text, kind):
        raise TandemError(f"{name}={text} must be {KINDS[kind]}.")
    return default if not text else BOOLEANS[text.lower()] if kind is bool else kind(text)


def fits(text: str, kind: type) -> bool:
    if kind in (bool, str):
        return kind is str or text.lower() in BOOLEANS
    try:
        return math.isfinite(kind(text))
    except ValueError:
        return False


def help_for(command: Command) -> str:
    """The variables' part of the command's --help."""
    rows = (
        textwrap.fill(each.meaning, 100, initial_indent=f"  {each.name:<22}", subsequent_indent=" " * 24)
        for each in _DECLARED
        if command in each.commands
    )
    return "\n".join(["variables:", *rows])


def variable_for(key: str) -> str | None:
    """The variable that sets this setting, if one does."""
    if key.startswith((REWARD, "tandem.val_reward")):
        return "REWARD" if key.startswith(REWARD) else "VAL_REWARD"
    return next((each.name for each in reversed(_DECLARED) if key in each.settings), None)


def label(key: str) -> str:
    """How to call a setting in a message."""
    return f"{name} ({key})" if (name := variable_for(key)) else key
