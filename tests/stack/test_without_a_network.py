"""A pack of the locked packages, and a whole run from it in a network namespace that has only loopback."""

import shutil
import subprocess

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.files import read_json, write_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import pack
from tests.support.commands import BIN, run, succeed

LOOPBACK_UP = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []
os.execvp(sys.argv[1], sys.argv[1:])
"""
OFFLINE = ("unshare", "--map-root-user", "--net", BIN / "python", "-c", LOOPBACK_UP)


@pytest.mark.parametrize(
    ("hashed", "asked", "cause"),
    [(None, None, "was not finished"), ("other", None, "of another version"), (True, "gpu", "is for a CPU")],
)
def test_a_pack_that_would_not_do_is_refused(tmp_path, hashed, asked, cause):
    locks = pack._hash_of_locks("cpu") if hashed is True else hashed
    write_json(tmp_path / pack.MANIFEST, {"device": "cpu", "locks_sha256": locks})
    with pytest.raises(TandemError, match=cause):
        pack.device_of(tmp_path, asked)


def test_other_files_are_neither_packed_over_nor_installed_from(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(TandemError, match="holds files that are not ours"):
        pack.write(tmp_path, "cpu", BIN / "uv")
    ended = run("bash", "env/install.sh", "--from", tmp_path, tmp_path / "venv")
    assert ended.returncode and "is no whole pack" in ended.stderr and not (tmp_path / "venv").exists()


@pytest.mark.full
def test_from_a_pack_and_a_fetch_a_fresh_clone_trains_on_gsm8k_and_is_evaluated(real_data, tmp_path):
    if subprocess.run([*map(str, OFFLINE), "true"]).returncode:
        pytest.skip("needs user namespaces")
    clone, packed = tmp_path / "clone", tmp_path / "pack"
    succeed("git", "clone", "--quiet", CHECKOUT, clone)
    succeed("bash", "env/install.sh", "--pack", packed, timeout=3600)
    empty = {name: tmp_path / name for name in ("UV_CACHE_DIR", "HF_HOME", "DATA_ROOT", "CKPT_ROOT", "RESULTS_ROOT")}
    here = empty | {"cwd": clone, "timeout": 1800, "TANDEM_ENV_BIN": "", "PYTHONPATH": "", "UV_COMPILE_BYTECODE": 0}
    succeed(*OFFLINE, "bash", "env/install.sh", "--from", packed, **here)
    shutil.rmtree(packed)

    training = {
        "TRAIN_FILES": real_data / "gsm8k_train_2000.jsonl",
        "EXAMPLES": 2,
        "TOTAL_STEPS": 2,
        "MAX_RESPONSE": 96,
    }
    training |= {"TRAIN_BATCH": 2, "MINI_BATCH": 2, "VAL_N": 1}
    unfetched = run(*OFFLINE, "bash", "train/tandem_grpo.sh", **here, **training)
    assert unfetched.returncode and "Run `tandem fetch`" in unfetched.stderr
    succeed(clone / ".venv/bin/tandem", "fetch", "tandem_grpo", **here, **training)
    print(succeed(*OFFLINE, "bash", "train/tandem_grpo.sh", "data.val_max_samples=4", **here, **training))
    print(succeed(*OFFLINE, "bash", "eval/run_all.sh", N=2, **here))
    assert RunFolder(empty["CKPT_ROOT"] / "tandem_grpo").best_step() == 2
    scored = read_json(empty["RESULTS_ROOT"] / "tandem_grpo_step_2/legibility.json")["n_scored"]
    assert scored == 2 * 32  # the held-out test set, and not the 4 problems that chose the best step
    for large in (clone, empty["UV_CACHE_DIR"], empty["CKPT_ROOT"]):
        shutil.rmtree(large)
