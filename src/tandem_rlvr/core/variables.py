"""Every environment variable that a command reads, declared once. An empty variable counts as unset."""

import math
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.registry import registry

Command = Literal["train", "eval", "eval all"]
ACTOR, ROLLOUT, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "rollout", "model"))
TEAM, REWARD = "tandem.team", "reward.custom_reward_function"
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
    _setting("PROFILE", str, "the set of defaults: cpu, one-gpu, two-gpu, or auto, which goes by the number of GPUs"),
    _setting("BASE_MODEL", str, "the model that every role starts from", f"{MODEL}.path", f"{TEAM}.junior"),
    _setting("POLICY_MODEL", str, "the model that the senior starts from, in place of BASE_MODEL", f"{MODEL}.path"),
    _setting("JUNIOR_MODEL", str, "the frozen junior, in place of BASE_MODEL", f"{TEAM}.junior"),
    _setting("JUNIOR_POOL", str, "several juniors, with commas between them; each rollout draws one", f"{TEAM}.pool"),
    _setting(
        "JUNIOR_REFRESH",
        int,
        "copy the senior's weights into the junior after every so many steps",
        f"{TEAM}.refresh_every",
    ),
    _shared("TASK", str, "a task of your own, as FILE.py:NAME", "tandem.task"),
    _shared(
        "RL_ENV",
        str,
        "the environment of every rollout: FILE.py:NAME, python, ws://HOST:PORT for an OpenEnv server, or none",
        "tandem.environment",
    ),
    _shared("MAX_TURNS", int, "the most turns of the assistant's in an environment; by default 16", "tandem.max_turns"),
    _shared(
        "MAX_OBSERVATION",
        int,
        "the most tokens in an observation; by default a quarter of a response's budget",
        "tandem.max_observation",
    ),
    _shared(
        "RL_ENV_TIMEOUT",
        float,
        "the most seconds to wait for an environment's reply, or for its server; by default 120",
        "tandem.environment_timeout",
    ),
    _shared(
        "RL_ENV_CHECK_SEED",
        bool,
        "set this to false for an environment whose replies differ under one seed, as a clock's do",
        "tandem.check_environment_seed",
    ),
    _shared("THINKING", bool, "turn on the thinking mode of the model's chat template", "tandem.thinking"),
    _setting(
        "TRAIN_FILES",
        str,
        "the problems to train on: files or named sets, with commas between them",
        "data.train_files",
    ),
    _setting("VAL_FILES", str, "the problems to validate on", "data.val_files"),
    _setting("TEST_FILES", str, "the problems that the run is evaluated on by default", "tandem.test_files"),
    _shared(
        "KEEP_OVERLAP",
        bool,
        "keep the problems that are both trained and tested on, as the paper does",
        "tandem.keep_overlap",
    ),
    _setting("EXAMPLES", int, "the number of worked examples to show before each problem", "tandem.examples"),
    _shared(
        "DROP_ODD_ROWS", bool, "leave out a file's doubtful rows, instead of refusing the file", "tandem.drop_odd_rows"
    ),
    _setting(
        "REWARD",
        str,
        "what training rewards: math (correctness in any task), composite, random, format, wrong or FILE.py:FUNCTION",
    ),
    _setting(
        "REWARD_WEIGHTS",
        str,
        "the weights of the composite reward, such as think=0.2,schema=0.2,leak=-0.5,constraints=0.2",
        "tandem.reward_weights",
    ),
    _shared(
        "CODE_SANDBOX",
        str,
        "how programs are isolated: auto, bubblewrap, landlock, or unsafe to run them even if that fails",
    ),
    _shared("VAL_REWARD", str, "what judges validation and evaluation: math, FILE.py:FUNCTION, or 1 for REWARD"),
    _setting("SELECTION", str, "the authors' name for SCHEDULE", f"{TEAM}.schedule.name"),
    _setting(
        "SCHEDULE",
        str,
        "who writes next: paragraph, sentence, word, bernoulli, chunk, turn or FILE.py:FUNCTION",
        f"{TEAM}.schedule.name",
    ),
    _shared(
        "FIRST_WRITER",
        str,
        "who begins a response: senior, junior or random; by default the schedule decides",
        f"{TEAM}.schedule.first_writer",
    ),
    _setting(
        "PROB_PRIMARY",
        float,
        "the senior's chance at each draw of the word, bernoulli and turn schedules",
        f"{TEAM}.schedule.senior_probability",
    ),
    _setting(
        "MAX_GAP_TOKENS",
        int,
        "the most tokens between two draws of the word schedule",
        f"{TEAM}.schedule.max_gap_tokens",
    ),
    _setting("CHUNK_SIZE", int, "the number of tokens in a turn of the chunk schedule", f"{TEAM}.schedule.chunk_size"),
    _setting(
        "JR_TKN_WEIGHT", float, "the weight of a junior's token in the loss, from 0 to 1", f"{TEAM}.junior_token_weight"
    ),
    _setting("ENGINE", str, "how two models share vLLM: relay, paired or auto", f"{TEAM}.engine"),
    _setting(
        "JUNIOR_REPLICAS",
        int,
        "the number of the junior's engines in a relay; by default one for each node",
        f"{TEAM}.junior_replicas",
    ),
    _setting("SEED", int, "the seed of the data's order, of sampling and of the draws of authors", "tandem.seed"),
    _setting("LR", float, "the learning rate", f"{ACTOR}.optim.lr"),
    _setting("CLIP_RATIO", float, "PPO's clip ratio", f"{ACTOR}.clip_ratio"),
    _setting("KL_COEF", float, "the weight of the KL term, in a recipe that has one", f"{ACTOR}.kl_loss_coef"),
    _setting("KL_LOSS_TYPE", str, "the estimator of the KL term: low_var_kl, kl, abs or mse", f"{ACTOR}.kl_loss_type"),
    _setting("LORA_RANK", int, "train a LoRA adapter of this rank, in place of all the weights", f"{MODEL}.lora_rank"),
    _setting("TRAIN_BATCH", int, "the number of problems in a training step", "data.train_batch_size"),
    _setting("MINI_BATCH", int, "the number of problems in one optimizer step", f"{ACTOR}.ppo_mini_batch_size"),
    _setting(
        "MINI_BATCH_ROWS",
        int,
        "in place of MINI_BATCH, about the number of responses in one optimizer step",
        "tandem.mini_batch_rows",
    ),
    _setting("ROLLOUT_N", int, "the number of rollouts of each problem", f"{ROLLOUT}.n"),
    _setting("ROLLOUT_TEMP", float, "the temperature of the rollouts", f"{ROLLOUT}.temperature"),
    _setting(
        "MAX_PROMPT",
        int,
        "the most tokens in a prompt; longer problems are left out, and listed",
        "data.max_prompt_length",
    ),
    _setting("MAX_RESPONSE", int, "the most tokens in a response", "data.max_response_length"),
    _setting("PPO_MAX_TOKEN", int, "the most tokens in a micro-batch", f"{ACTOR}.ppo_max_token_len_per_gpu"),
    _setting(
        "DYNAMIC_SAMPLING",
        bool,
        "drop groups of equal rewards, and sample further problems in their place",
        "algorithm.filter_groups.enable",
    ),
    _setting("CURRICULUM", bool, "draw problems by their running pass rate, towards a half", "tandem.curriculum"),
    _setting(
        "MAX_GEN_BATCHES",
        int,
        "the most batches that a step may sample to find groups to train on",
        "algorithm.filter_groups.max_num_gen_batches",
    ),
    _setting("TOTAL_STEPS", int, "stop after this many training steps", "trainer.total_training_steps"),
    _setting(
        "TOTAL_EPOCHS",
        int,
        "stop after this many passes over the problems, if that comes first",
        "trainer.total_epochs",
    ),
    _setting("TEST_FREQ", int, "the number of steps between validations, or 0 for none", "trainer.test_freq"),
    _setting("VAL_AT_START", bool, "set this to false not to validate before step 1", "trainer.val_before_train"),
    _setting("VAL_N", int, "the number of samples of each validation problem", f"{ROLLOUT}.val_kwargs.n"),
    _setting("VAL_DO_SAMPLE", bool, "set this to false to validate greedily", f"{ROLLOUT}.val_kwargs.do_sample"),
    _setting("VAL_TEMP", float, "the temperature of validation", f"{ROLLOUT}.val_kwargs.temperature"),
    _setting("VAL_TOP_P", float, "the top-p of validation", f"{ROLLOUT}.val_kwargs.top_p"),
    _setting("VAL_TOP_K", int, "the top-k of validation", f"{ROLLOUT}.val_kwargs.top_k"),
    _setting("VAL_AS_TEAM", bool, "also validate in turns with the junior", f"{TEAM}.validate"),
    _setting("SAVE_FREQ", int, "the number of steps between checkpoints, or 0 for none", "trainer.save_freq"),
    _setting(
        "MAX_CKPT_KEEP",
        int,
        "the number of resume states to keep, or 0 for all; the weights in hf/ are always kept",
        "trainer.max_actor_ckpt_to_keep",
    ),
    _setting("EXPORT_DTYPE", str, "the precision of the weights in hf/: float32 or bfloat16", "tandem.export_dtype"),
    _setting(
        "EXP_NAME",
        str,
        "the name of the run's folder under CKPT_ROOT; by default the recipe's name",
        "trainer.experiment_name",
    ),
    _setting("CKPT_DIR", str, "the run's folder, in place of CKPT_ROOT/EXP_NAME", "trainer.default_local_dir"),
    _setting("PROJECT_NAME", str, "the name of the project in wandb", "trainer.project_name"),
    _setting("CHECK_FIT", bool, "refuse a run that would not fit in memory or on disk", "tandem.check_fit"),
    _setting("TRAIN_GPUS", int, "the number of GPUs on each node that train", "trainer.n_gpus_per_node"),
    _setting(
        "SHARE_GPUS",
        bool,
        "put frozen engines on the trainers' GPUs, asleep during updates; by default if the run needs that to fit",
        "tandem.share_gpus",
    ),
    _setting("NNODES", int, "the number of nodes that train", "trainer.nnodes"),
    _setting(
        "RAY_ADDRESS",
        str,
        "a Ray cluster to join, as HOST:PORT or auto; by default the run starts its own",
        "ray_kwargs.ray_init.address",
    ),
    _setting(
        "TENSOR_PARALLEL", int, "the number of GPUs that one engine spans", f"{ROLLOUT}.tensor_model_parallel_size"
    ),
    _setting(
        "ROLLOUT_GPU_UTIL",
        float,
        "the share of a GPU's memory that an engine takes",
        f"{ROLLOUT}.gpu_memory_utilization",
    ),
    _setting(
        "OFFLOAD", bool, "keep the trainer's state in host memory between updates", f"{ACTOR}.fsdp_config.param_offload"
    ),
    _flag("MODEL", "model", "the model to evaluate: a Hub id, a checkpoint or a run folder; by default the latest run"),
    _flag(
        "JUNIOR", "junior", "the partners: models, MODEL@URL or person, with commas between them; by default the run's"
    ),
    Variable("JUNIOR_API_KEY", str, "the key of a junior that is behind an endpoint", commands=("eval", "eval all")),
    _flag("BENCHMARKS", "benchmarks", "the problems: benchmarks' names or files, with commas between them"),
    _flag(
        "UNSEEN_BY",
        "unseen_by",
        "further runs, with commas between them, whose training and validation problems are left out",
    ),
    Variable(
        "MAX_GRADER_FAILURES",
        float,
        "the share of answers on which the grader may fail; by default 0.05",
        commands=("eval", "eval all"),
    ),
    _flag(
        "EXAMPLES_FROM",
        "examples_from",
        "the run whose worked examples go before each problem; by default the evaluated one",
    ),
    _flag("TAG", "tag", "the name of the results' folder under RESULTS_ROOT; by default it follows the model's"),
    _flag("N", "n", "the number of samples of each problem; by default 8"),
    _flag("LIMIT", "limit", "evaluate only this many problems, from the start of the joined benchmarks"),
    _flag("LIMIT_PER_BENCHMARK", "limit_per_benchmark", "evaluate only this many problems of each benchmark"),
    _flag("MAX_TOKENS", "max_tokens", "the most tokens in a response; by default 3000, or a cpu run's own limit"),
    _flag(
        "HANDOFF_SCHEDULE",
        "schedule",
        "who writes next in the handoff evaluation; by default paragraph, or turn in an environment",
    ),
    _flag("TEXTS", "texts", "how many of each problem's solo texts takeover, monitor and reliance start from"),
    _flag("PHASES", "phases", "the evaluations to run, with commas between them; by default the recipe's"),
    _flag("EVAL_RECIPE", "recipe", "the recipe whose evaluations to run; by default the run's"),
    *(_flag(*entry) for entry in registry().EVALUATION_VARIABLES),
    _flag(
        "GPU_UTIL",
        "gpu_util",
        "the share of a GPU's memory that an engine takes; by default 0.85, or 0.42 for two on one GPU",
    ),
    Variable("SINGLE_GPU", bool, "use only the first GPU", commands=("eval all",)),
    _shared(
        "ENFORCE_EAGER",
        bool,
        "compile nothing in the engines; on GPUs the default is true for the paired engine alone",
        f"{ROLLOUT}.enforce_eager",
    ),
    _shared("GPU_CACHE_MB", int, "a fixed size for each engine's KV cache, on a GPU that other jobs use too"),
    _shared("GPUS", str, "the GPUs to use, with commas between them and the trainers' first; by default all"),
    _shared("CKPT_ROOT", str, "the folder of runs; by default checkpoints"),
    _shared("DATA_ROOT", str, "the folder of built data sets; by default data"),
    _shared("RESULTS_ROOT", str, "the folder of results; by default results"),
    _shared("TANDEM_DEVICE", str, "cpu or gpu, in place of the hardware that is detected"),
    _shared("TANDEM_ENV_BIN", str, "the environment that the scripts run in, in place of .venv/bin"),
)
VARIABLES = {variable.name: variable for variable in _DECLARED}


# The variables of a role NAME end in these, as in NAME_MODEL. Each sets the key `roles.NAME.` and its own lower case.
ROLE_VARIABLES: dict[str, type] = {"MODEL": str, "LR": float, "MAX_PROMPT": int, "MAX_RESPONSE": int}
STUDY_VARIABLES = "TANDEM_STUDY_VARIABLES"  # A study lists here the variables that its file sets.


def read_variable(name: str, default: Any = None) -> Any:
    """Return the variable's value, in the type that it is declared with."""
    return _read(name, VARIABLES[name].kind, default)


def read_role_variable(role: str, ending: str) -> Any:
    """Return the value of a role's variable, such as JUDGE_MODEL, or None. In a study only its file can set one."""
    name, from_study = f"{role.upper()}_{ending}", os.environ.get(STUDY_VARIABLES)
    if from_study is not None and name not in from_study.split(","):
        return None
    return _read(name, ROLE_VARIABLES[ending], None)


def kind_of_role_variable(name: str) -> type | None:
    """Return the type that a variable of this name would have as some role's, or None if it can be no role's."""
    return next((kind for ending, kind in ROLE_VARIABLES.items() if re.fullmatch(rf"[A-Z]\w*_{ending}", name)), None)


def _read(name: str, kind: type, default: Any) -> Any:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not fits(text, kind):
        raise TandemError(f"{name}={text} must be {KINDS[kind]}.")
    return BOOLEANS[text.lower()] if kind is bool else kind(text)


def fits(text: str, kind: type) -> bool:
    if kind in (bool, str):
        return kind is str or text.lower() in BOOLEANS
    try:
        return math.isfinite(kind(text))
    except ValueError:
        return False


def help_for(command: Command) -> str:
    """Return the part of the command's --help that lists its variables."""
    return help_table("variables", [(each.name, each.meaning) for each in _DECLARED if command in each.commands])


def help_table(title: str, rows: Sequence[tuple[str, str]]) -> str:
    """Lay out names and their meanings for --help."""
    width = max(20, *(len(name) for name, _ in rows)) + 2
    lines = (
        textwrap.fill(meaning, 100, initial_indent=f"  {name:<{width}}", subsequent_indent=" " * (width + 2))
        for name, meaning in rows
    )
    return "\n".join([f"{title}:", *lines])


def variable_for(key: str) -> str | None:
    """Return the name of the variable that sets this setting, if one does."""
    if (of_role := re.fullmatch(r"roles\.(\w+)\.(\w+)", key)) and of_role[2].upper() in ROLE_VARIABLES:
        return f"{of_role[1]}_{of_role[2]}".upper()
    if key.startswith((REWARD, "tandem.val_reward")):
        return "REWARD" if key.startswith(REWARD) else "VAL_REWARD"
    return next((each.name for each in reversed(_DECLARED) if key in each.settings), None)


def label(key: str) -> str:
    """Return the name of a setting for a message, with its variable if it has one."""
    return f"{name} ({key})" if (name := variable_for(key)) else key
