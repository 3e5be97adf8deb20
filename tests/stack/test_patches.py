"""The patch tool, on copies of the installed files, and each patch against the stock file that it mends."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tandem_rlvr.cli import main
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack import patches, versions
from tests.support.commands import run, succeed


@pytest.fixture
def copies(tmp_path, monkeypatch):
    for hunk in patches.hunks():
        site = next(folder for folder in hunk.path.parents if folder.name == "site-packages")
        target = tmp_path / hunk.path.relative_to(site)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(hunk.path, target)
    monkeypatch.setattr(patches, "_package_folder", lambda name: versions.require_pinned(name) or tmp_path / name)
    return lambda: {path: path.read_text() for path in tmp_path.rglob("*.py")}


def test_the_script_checks_this_environment():
    assert "All patches are applied" in succeed("bash", "third_party/apply_patches.sh", "--check")


def test_reverting_and_applying_are_idempotent_and_never_write_into_a_linked_file(copies, tmp_path):
    patched = copies()
    link = tmp_path / "cache"
    os.link(next(iter(patched)), link)
    assert (patches.set_applied(False), patches.set_applied(False)) == (len(patched), 0)
    assert link.read_text() == next(iter(patched.values()))
    assert (patches.set_applied(True), patches.set_applied(True)) == (len(patched), 0)
    assert copies() == patched


@pytest.mark.parametrize("command", [["smoke"], ["train", "tandem_grpo"]])
def test_stock_packages_are_refused_with_the_remedy(copies, command):
    patches.set_applied(False)
    with pytest.raises(SystemExit, match=r"Patches are missing: verl-.* Run: bash third_party/apply_patches.sh"):
        main(command)


def test_a_file_that_does_not_fit_leaves_all_untouched(copies):
    patches.set_applied(False)
    patches.hunks()[-1].path.write_text("something else\n")
    before = copies()
    with pytest.raises(TandemError, match="does not fit"):
        patches.set_applied(True)
    assert copies() == before


def test_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(versions, "installed", lambda package: "0.9.2")
    with pytest.raises(TandemError, match=r"verl 0.9.1 is needed, but 0.9.2 is installed"):
        patches.set_applied(True)


def test_the_patches_are_small_and_say_why():
    texts = [path.read_text() for path in patches.PATCH_FOLDER.glob("*.patch")]
    assert all(text.startswith("Why: ") for text in texts)
    assert sum(line[0] in "+-" for text in texts for line in text.splitlines() if line) <= 300


# Each fails on the stock files. The others' tests need a running engine: see third_party/README.md.
NEEDS = {
    "verl-vllm-cpu-name": "import verl.third_party.vllm",
    "verl-cpu-process-group": (
        "import os, tempfile; from verl.utils.distributed import initialize_global_process_group_ray as start;"
        "os.environ['DIST_INIT_METHOD'] = f'file://{tempfile.mkdtemp()}/store'; start()"
    ),
    "verl-empty-mask": (
        "import torch; from verl.trainer.ppo.core_algos import agg_loss;"
        "assert agg_loss(torch.ones(2, 2), torch.zeros(2, 2), 'token-mean') == 0"
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("name", NEEDS)
def test_the_stock_file_has_the_fault(name, tmp_path):
    if name == "verl-vllm-cpu-name" and not versions.installed("vllm-cpu"):
        pytest.skip("only the community CPU build has the other name")
    hunks = [hunk for hunk in patches.hunks() if hunk.patch == f"{name}.patch"]
    package = next(folder for folder in hunks[0].path.parents if folder.name == "verl")
    shutil.copytree(package, tmp_path / "verl")
    cpu = {
        "VERL_PLATFORM": "cpu",
        "VERL_USE_EXTERNAL_MODULES": "tandem_rlvr.training.backend.worker.cpu_platform",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    succeed(sys.executable, "-c", NEEDS[name], PYTHONPATH=tmp_path, **cpu)
    for hunk in hunks:
        copy = Path(tmp_path, "verl", hunk.path.relative_to(package))
        copy.write_text(copy.read_text().replace(hunk.patched, hunk.stock))
    assert run(sys.executable, "-c", NEEDS[name], PYTHONPATH=tmp_path, **cpu).returncode
