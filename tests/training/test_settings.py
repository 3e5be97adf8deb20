"""Resolving settings, and all that is refused before Ray starts."""

import shutil
import socket

import pytest
from omegaconf import OmegaConf

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import exclusive
from tandem_rlvr.core.writing.generation import EVALUATION_SAMPLING
from tandem_rlvr.models.model import Model
from tandem_rlvr.stack import environment
from tandem_rlvr.training.backend.job import Job
from tandem_rlvr.training.config.for_verl import require_verl_accepts
from tandem_rlvr.training.config.trees import flattened
from tandem_rlvr.training.launch import launcher
from tests.support.commands import fake_gpus, write_lines
from tests.support.training import for_verl, tiny_settings

ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
PAPER = {
    "actor_rollout_ref.model.path": "Qwen/Qwen3-4B-Instruct-2507",
    "algorithm.adv_estimator": "grpo",
    "algorithm.use_kl_in_reward": False,
    "data.train_files": "deepscaler",
    "data.train_batch_size": 16,
    "data.max_prompt_length": 1024,
    "data.max_response_length": 3000,
    f"{ACTOR}.ppo_mini_batch_size": 8,
    f"{ACTOR}.ppo_max_token_len_per_gpu": 10000,
    f"{ACTOR}.optim.lr": 1e-6,
    f"{ACTOR}.optim.weight_decay": 0.01,
    f"{ACTOR}.optim.clip_grad": 1.0,
    f"{ACTOR}.clip_ratio_low": 0.2,
    f"{ACTOR}.clip_ratio_high": 0.2,
    f"{ACTOR}.clip_ratio_c": 3.0,
    f"{ACTOR}.entropy_coeff": 0,
    f"{ACTOR}.use_kl_loss": False,
    f"{ACTOR}.loss_agg_mode": "token-mean",
    f"{ACTOR}.fsdp_config.model_dtype": "fp32",
    f"{ROLLOUT}.n": 8,
    f"{ROLLOUT}.temperature": 0.6,
    f"{ROLLOUT}.top_p": 1.0,
    f"{ROLLOUT}.top_k": -1,
    f"{ROLLOUT}.val_kwargs.n": 4,
    "trainer.total_training_steps": 200,
    "trainer.test_freq": 20,
    "trainer.save_freq": 20,
    "trainer.val_before_train": True,
}


@pytest.mark.parametrize(
    ("profile", "schedule", "engine", "trainers", "eager"),
    [
        ("two-gpu", "paragraph", "paired", 2, True),
        ("two-gpu", "word", "paired", 2, True),
        ("one-gpu", "paragraph", "paired", 1, True),
    ],
)
def test_the_gpu_profiles_are_the_papers(dry_run, profile, schedule, engine, trainers, eager):
    config = dry_run("tandem_grpo", PROFILE=profile, SELECTION=schedule)
    assert PAPER.items() <= dict(flattened(config.as_tree())).items()
    assert (config.tandem.team.engine, config.trainer.n_gpus_per_node) == (engine, trainers)
    assert config.actor_rollout_ref.rollout.enforce_eager is eager
    assert config.validation_sampling == EVALUATION_SAMPLING


@pytest.mark.parametrize(
    ("given", "every"),
    [({"TOTAL_STEPS": 30}, 5), ({}, 10), ({"SAVE_FREQ": 15}, 5), ({"TOTAL_STEPS": 8, "TRAIN_FILES": "own.csv"}, 10)],
    ids=str,
)
def test_a_slow_cpu_run_validates_less_often_unless_told_when(resolved, given, every):
    assert resolved(**{"TOTAL_STEPS": 60} | given).trainer.test_freq == every


@pytest.mark.parametrize(
    ("arm", "own"),
    [
        ("tandem_grpo", {f"{ROLLOUT}.enforce_eager": True}),
        ("kl_reg", {f"{ACTOR}.use_kl_loss": True, f"{ACTOR}.kl_loss_coef": 0.02}),
        ("grpo_g16", {f"{ROLLOUT}.n": 16}),
    ],
)
def test_each_arm_differs_from_the_control_only_in_what_sets_it_apart(dry_run, arm, own):
    def resolved(name):
        variables = {"PROFILE": "two-gpu", "EXP_NAME": "one", "KL_COEF": 0.02 if name == "kl_reg" else ""}
        return dict(flattened(dry_run(name, **variables).as_tree()))

    control, found = resolved("vanilla_grpo"), resolved(arm)
    assert bool(found.get("tandem.team.junior")) == (arm == "tandem_grpo") and control["tandem.team"] is None
    copies = ("tandem.team", ".rollout_n", f"{ROLLOUT}.n_gpus_per_node")  # verl repeats these two elsewhere
    differing = {key: value for key, value in found.items() if value != control.get(key)}
    assert {key: differing[key] for key in differing if not any(c in key for c in copies)} == own | {"tandem.arm": arm}


@pytest.mark.parametrize(
    ("arm", "variables", "message"),
    [
        ("kl_reg", {}, "needs KL_COEF above 0"),
        ("kl_reg", {"KL_COEF": 0}, "needs KL_COEF above 0"),
        ("kl_reg", {"KL_COEF": 0.1, "KL_LOSS_TYPE": "full"}, "none of low_var_kl, kl, abs, mse"),
        ("vanilla_grpo", {"KL_COEF": 0.1}, "has no KL term"),
    ],
)
def test_a_kl_term_is_never_left_out_in_silence(dry_run, arm, variables, message):
    with pytest.raises(TandemError, match=message):
        dry_run(arm, PROFILE="cpu", **variables)


@pytest.mark.parametrize(
    ("override", "cause"),
    [("tandem.team.schedule.name=word", "takes no turns"), ("recipe.weight=0", "weight"), ("recipe.bonus=x", "bonus")],
)
def test_the_listener_refuses_settings_that_would_do_nothing(dry_run, override, cause):
    with pytest.raises(TandemError, match=cause):
        dry_run("listener", override, PROFILE="cpu")


@pytest.mark.parametrize("reward", ["random", "format"])
def test_the_listener_refuses_a_control_reward_since_its_bonus_knows_the_answer(dry_run, reward):
    with pytest.raises(TandemError, match="would be no control"):
        dry_run("listener", PROFILE="cpu", REWARD=reward)


def test_a_dry_run_prints_what_a_launch_writes_and_checks_it_against_a_run_that_has_begun(start, dry_run):
    run, _ = start()
    assert dry_run("tandem_grpo").as_tree() == run.description()["settings"] == Job.of(run).settings.as_tree()
    run.append_metrics({"step": 1})
    with pytest.raises(TandemError, match=r"SEED .* was 0, now 1"):
        dry_run("tandem_grpo", SEED=1)


def test_a_dry_run_of_the_papers_data_builds_nothing_but_reads_the_users_files(dry_run, tmp_path):
    with pytest.raises(TandemError, match=r"nowhere\.csv was not found"):
        dry_run("tandem_grpo", PROFILE="two-gpu", VAL_FILES="nowhere.csv", DATA_ROOT=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_settings_are_frozen_and_verl_gets_the_same_but_for_places_and_hooks(start):
    run, _ = start(f"{ROLLOUT}.dtype=float32")
    with pytest.raises(ValueError, match="frozen"):
        Job.of(run).settings.rollout.n = 2
    written, given = (
        dict(flattened(tree)) for tree in (run.description()["settings"], OmegaConf.to_container(for_verl(run)))
    )
    assert {key for key in given if given[key] != written.get(key) and ".engine_kwargs.vllm." not in key} == {
        "data.custom_cls.name",
        "data.custom_cls.path",
        "data.train_files",
        "data.val_files",
        "trainer.resume_mode",
        "trainer.max_actor_ckpt_to_keep",
    }
    assert "tandem_rlvr." not in str(written)


def test_overrides_win_over_variables_and_text_stays_text(dry_run):
    config = dry_run(
        "tandem_grpo", f"{ROLLOUT}.n=5", PROFILE="cpu", ROLLOUT_N=3, CLIP_RATIO=0.1, EXP_NAME="a b,c=[d] $e"
    )
    assert (config.actor_rollout_ref.rollout.n, config.actor_rollout_ref.actor.clip_ratio_high) == (5, 0.1)
    assert config.trainer.experiment_name == "a b,c=[d] $e"


@pytest.mark.parametrize(("gpus", "profile"), [((), "cpu"), ((80,), "one-gpu"), ((80, 80, 80), "two-gpu")])
def test_the_profile_follows_the_hardware(dry_run, tmp_path, monkeypatch, gpus, profile):
    fake_gpus(tmp_path, monkeypatch, *gpus)
    assert dry_run("tandem_grpo").tandem.profile == profile


@pytest.mark.parametrize(
    ("variables", "overrides", "message"),
    [
        ({}, ["trainer.totl_epochs=3"], "no setting trainer.totl_epochs. Did you mean trainer.total_epochs"),
        ({}, ["+trainer.totl_epochs=3"], "no setting trainer.totl_epochs"),
        ({}, ["data.train_batch_size=many"], "must be a number"),
        ({"TOTAL_STEP": 3}, [], "Did you mean TOTAL_STEPS"),
        ({"LR": "fast"}, [], "LR=fast must be a number"),
        ({"SCHEDULE": "words"}, [], "Unknown schedule 'words'"),
        ({"EXP_NAME": "${oc.env:HOME}"}, [], "reference to another setting"),
        ({"PROFILE": "gpu"}, [], "PROFILE=gpu"),
        ({"BOUNDARY_IDS_PATH": "ids.json"}, [], "derived from the tokenizer"),
        ({"FROZEN_GPU": 0}, [], "order the GPUs with GPUS"),
        ({"JR_TKN_WEIGHT": -0.5}, [], "JR_TKN_WEIGHT .* greater than or equal to 0"),
        ({"JR_TKN_WEIGHT": 0.5}, [f"{ACTOR}.loss_agg_mode=seq-mean-token-sum"], "recipe's own loss"),
        ({"REWARD": "rand"}, [], "none of math, composite, random, format, wrong and FILE.py:FUNCTION"),
        ({"DYNAMIC_SAMPLING": 1, "MAX_GEN_BATCHES": 0}, [], "for ever"),
        ({"EXAMPLES": -1}, [], "EXAMPLES .* cannot be -1"),
        ({"EXPORT_DTYPE": "fp8"}, [], "'float32' or 'bfloat16'"),
        ({"LORA_RANK": -1}, [], "LORA_RANK .* cannot be -1"),
        ({"JUNIOR_REPLICAS": 2, "ENGINE": "paired"}, [], "is for ENGINE=relay"),
        ({"ROLLOUT_N": 1}, [], "no group"),
        ({"MINI_BATCH": 3}, [], "multiple of MINI_BATCH"),
        ({"ENGINE": "paired"}, [f"+{ROLLOUT}.engine_kwargs.vllm.attention_backend=FLASHINFER"], "FlashInfer"),
        ({"ENGINE": "paired"}, [f"+{ROLLOUT}.engine_kwargs.vllm.compilation_config.cudagraph_mode=FULL"], "full CUDA"),
        ({"SHARE_GPUS": 1, "JUNIOR_REPLICAS": 2}, [], "Under SHARE_GPUS there is one beside every senior"),
        ({}, ["algorithm.adv_estimator=gae"], "lose it when that token is masked"),
        ({}, ["algorithm.adv_estimator=reinforce_plus_plus"], "lose it when that token is masked"),
        ({}, [f"{ROLLOUT}.agent.default_agent_loop=tool_agent"], "own agent loop"),
        ({}, [f"+{ROLLOUT}.engine_kwargs.vllm.scheduler_cls=Stock"], "plugin owns"),
        ({"ENGINE": "relay"}, [f"{ROLLOUT}.enable_prefix_caching=false"], "needs prefix caching"),
        ({}, ["tandem.team=null"], "would be plain GRPO"),
        ({}, [f"{ROLLOUT}.n=2.5"], "ROLLOUT_N .* cannot be 2.5"),
        ({}, [f"{ACTOR}.optim.lr=inf"], "LR .* finite"),
        ({}, [f"{ACTOR}.ppo_epochs=0.5"], "ppo_epochs cannot be 0.5"),
        ({}, ["trainer.save_freq=null"], "SAVE_FREQ .* cannot be null"),
        ({}, ["data.max_prompt_length=null"], "MAX_PROMPT .* cannot be null"),
        ({}, ["data.train_files=null"], "TRAIN_FILES .* cannot be null"),
        ({}, ["tandem.team.junior=null"], "JUNIOR_MODEL .* cannot be null"),
        ({}, ["reward.custom_reward_function.path=null"], "REWARD .* cannot be null"),
        ({}, ["tandem=null"], "tandem"),
        ({}, [f"{ACTOR}.use_dynamic_bsz=false"], "verl refuses these settings"),
        ({}, ["reward_model.enable=true"], "every reward comes from REWARD"),
        ({"REWARD": "format"}, ["custom_reward_function.path=own.py"], "are one setting, and they disagree"),
        ({"VAL_REWARD": "random"}, [], "says nothing of whether an answer is right"),
        ({"SCHEDUEL": "word"}, [], "Did you mean SCHEDULE"),
    ],
)
def test_bad_settings_are_refused(dry_run, variables, overrides, message):
    with pytest.raises(TandemError, match=message):
        dry_run("tandem_grpo", *overrides, **{"PROFILE": "cpu"} | variables)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"POLICY_MODEL": "./nowhere"}, "nowhere was not found"),
        ({"JUNIOR_MODEL": "./nowhere"}, "nowhere was not found"),
        ({"TRAIN_FILES": "nowhere.jsonl"}, "nowhere.jsonl was not found"),
        ({"VAL_FILES": "nowhere.parquet"}, "nowhere.parquet was not found"),
        ({"REWARD": "nowhere.py:reward"}, "nowhere.py was not found"),
        ({"VAL_REWARD": "nowhere.py:reward"}, "nowhere.py was not found"),
        ({"MAX_PROMPT": 5}, "No train problem is left"),
        ({"MAX_RESPONSE": 5000, "PPO_MAX_TOKEN": 6000}, "holds 4096"),
        ({"TRAIN_BATCH": 100}, "24 training problems"),
        ({"NNODES": 2}, "needs a Ray cluster"),
        ({"RAY_ADDRESS": "ray://127.0.0.1:1"}, "must be auto, or the head's HOST:PORT"),
        ({"TENSOR_PARALLEL": 3}, "must divide the 2 heads"),
        ({"TENSOR_PARALLEL": 2, "TRAIN_GPUS": 3}, "must be a multiple of TENSOR_PARALLEL"),
    ],
)
def test_missing_or_unfit_inputs_are_refused_by_a_launch_and_by_a_dry_run(start, tmp_path, capsys, changes, message):
    with pytest.raises(TandemError, match=message):
        start(**changes)
    if "NNODES" in changes:  # the job itself may start the cluster
        launcher.dry_run("tandem_grpo", [])
        assert "A launch here would stop: NNODES=2 needs a Ray cluster" in capsys.readouterr().out
    else:
        with pytest.raises(TandemError, match=message):
            launcher.dry_run("tandem_grpo", [])
    assert not (tmp_path / "run").exists()


def test_token_ids_never_cross_between_tokenizers_that_differ(dry_run, tiny, tmp_path):
    other = shutil.copytree(tiny[1].folder, tmp_path / "other")
    (other / "tokenizer.json").write_text((other / "tokenizer.json").read_text().replace('"z":', '"Z":'))
    assert dry_run("tandem_grpo", **tiny_settings(tmp_path, tiny, JUNIOR_MODEL=other)).engine == "relay"
    with pytest.raises(TandemError, match="another tokenizer, and is sent text"):
        dry_run("tandem_grpo", ENGINE="paired")


def test_a_dead_cluster_address_is_refused_at_once(start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(TandemError, match="No Ray cluster answers"):
            start(RAY_ADDRESS=f"127.0.0.1:{deaf.getsockname()[1]}")


def test_a_live_run_folder_is_refused(start, tmp_path):
    with exclusive(tmp_path / "run/.lock", "held"), pytest.raises(TandemError, match="Another launch"):
        start()


def test_steps_are_reached_however_small_the_data_and_validation_is_held_out(start):
    run, _ = start(TOTAL_STEPS=50, VAL_FILES="")
    description = run.description()
    assert [data["problems"] for data in description["data"].values()] == [23, 1, 4]
    assert description["settings"]["trainer"]["total_epochs"] == 10


def test_nothing_is_set_to_leave_the_machine(start, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    expected = {"WANDB_MODE": "offline", "RAY_USAGE_STATS_ENABLED": "0", "VLLM_NO_USAGE_STATS": "1"}
    expected |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "WANDB_ERROR_REPORTING": "false"}
    assert expected.items() <= start()[1].items()


@pytest.mark.stack
def test_rays_daemons_get_a_home_that_keeps_them_from_cloud_metadata(start, monkeypatch, tmp_path):
    from pathlib import Path

    from tandem_rlvr.training.backend import cluster

    seen, home = {}, Path.home()
    monkeypatch.setenv("RAY_AUTH_TOKEN", "test")
    monkeypatch.setenv("VLLM_RPC_BASE_PATH", "")  # connect sets it, for this process
    monkeypatch.setattr(
        cluster.ray, "init", lambda **a: seen.update(a, file=(Path.home() / "ray_bootstrap_config.yaml").read_text())
    )
    run, _ = start()
    cluster.connect(Job.of(run).settings, for_verl(run), run, tmp_path, print)
    assert (seen["file"], seen["address"], seen["include_dashboard"]) == ("{}\n", "local", False)
    assert seen["runtime_env"]["env_vars"]["HOME"] == str(home) == str(Path.home())


@pytest.mark.stack
@pytest.mark.parametrize(
    ("gpus", "arm", "schedule"),
    [
        (2, "tandem_grpo", "paragraph"),
        (2, "tandem_grpo", "word"),
        (2, "vanilla_grpo", ""),
        (1, "tandem_grpo", "paragraph"),
    ],
)
def test_the_gpu_profiles_pass_verls_own_validation(start, tmp_path, monkeypatch, gpus, arm, schedule):
    """With the paper's hyper-parameters; only the models and the data are stand-ins, and the latter get built."""
    from tandem_rlvr.data.sets import training_sets

    rows = [{"problem": f"{n}?", "answer": n} for n in range(1100)]
    monkeypatch.setattr(training_sets, "DEEPSCALER", str(write_lines(tmp_path / "hub.jsonl", rows)))
    monkeypatch.setattr(training_sets, "DEEPSCALER_ROWS", 1100)
    monkeypatch.setattr(environment, "require_stack", lambda device: None)
    fake_gpus(tmp_path, monkeypatch, 80, 80, 80)
    defaults = dict.fromkeys(
        tiny_settings(tmp_path, [Model("", tmp_path)] * 2).keys() - {"CKPT_DIR", "POLICY_MODEL", "JUNIOR_MODEL"}, ""
    )
    run, variables = start(arm=arm, **defaults, SCHEDULE=schedule, GPUS="2,0"[: 2 * gpus - 1], DATA_ROOT=tmp_path)
    config = for_verl(run)
    require_verl_accepts(config)
    assert variables["CUDA_VISIBLE_DEVICES"] == "2,0"[: 2 * gpus - 1] and "VERL_PLATFORM" not in variables
    assert config.actor_rollout_ref.rollout.engine_kwargs.vllm.worker_cls.endswith("gpu_worker.GpuWorker")
    assert run.description()["data"]["validation"]["problems"] == 1000
    assert config.actor_rollout_ref.actor.optim.lr == 1e-6
    assert config.actor_rollout_ref.actor.optim.override_optimizer_config == {"fused": True}
    assert variables["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


def test_a_users_optimiser_options_do_not_unfuse_it(start):

    run, _ = start(f"{ACTOR}.optim.override_optimizer_config={{eps:1e-6}}")
    assert for_verl(run).actor_rollout_ref.actor.optim.override_optimizer_config == {
        "eps": 1e-6,
        "fused": True,
    }
