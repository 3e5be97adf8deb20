"""The package away from its checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tests.support.commands import BIN, succeed
from tests.support.training import tiny_settings


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    succeed(BIN / "uv", "build", "--out-dir", folder)  # by way of the sdist
    return next(folder.glob("*.whl"))


@pytest.mark.stack
def test_the_wheel_carries_the_profiles_locks_and_patches(wheel):
    carried = set(zipfile.ZipFile(wheel).namelist())
    bundled = [*CHECKOUT.glob("env/requirements-*"), *CHECKOUT.glob("third_party/patches/*")]
    assert {f"tandem_rlvr/bundled/{path.relative_to(CHECKOUT)}" for path in bundled} <= carried
    own = [path for path in (CHECKOUT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert {str(path.relative_to(CHECKOUT / "src")) for path in own} <= carried


def test_help_imports_nothing_heavy():
    imports = subprocess.run([sys.executable, "-X", "importtime", BIN / "tandem", "--help"], capture_output=True)
    packages = {line.split()[-1].split(".")[0] for line in imports.stderr.decode().splitlines()}
    assert "tandem_rlvr" in packages and b"COMMAND" in imports.stdout
    assert not packages & {"numpy", "pandas", "pyarrow", "hydra", "torch", "transformers", "ray", "vllm", "verl"}


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_trains_and_evaluates_in_a_new_environment(source, wheel, tiny, tmp_path):
    settings = tiny_settings(tmp_path, tiny, SCHEDULE="word", TOTAL_STEPS=2, CKPT_DIR="", REWARD="random")
    variables = {name: value for name, value in os.environ.items() if not name.endswith("_ROOT") and name != "UV"}
    variables |= {name: str(value) for name, value in settings.items()} | {"UV_COMPILE_BYTECODE": "0"}

    def here(*command):
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=1200)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    here(BIN / "uv", "venv", "--python", sys.executable, "env")
    here(BIN / "uv", "pip", "install", "--python", "env", wheel if source == "wheel" else f"git+{CHECKOUT.as_uri()}")
    here("env/bin/tandem", "setup")
    assert "tandem eval all" in here("env/bin/tandem", "train", "tandem_grpo")
    here("env/bin/tandem", "eval", "all")
    assert read_json(tmp_path / "results/tandem_grpo_step_2/legibility.json")["n_scored"] > 0
    assert (tmp_path / "checkpoints/tandem_grpo/best.json").exists()
    shutil.rmtree(tmp_path / "env")
