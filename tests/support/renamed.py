"""Copying a built-in recipe out of the checkout under other names for its roles, and comparing the two runs."""

import shutil

from safetensors.torch import load_file

from tandem_rlvr.core.files import read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.runs.folder import RunFolder
from tests.support.commands import BIN, succeed
from tests.support.training import FLOAT32

NAMES = {"generator": "solver", "verifier": "judge"}


def train_a_renamed_copy(recipe, folder, variables, *overrides):
    copy = shutil.copytree(CHECKOUT / "src/tandem_rlvr/recipes" / recipe, folder / "my_method")
    source = (copy / "__init__.py").read_text()
    for old, new in NAMES.items():
        assert source.count(f'"{old}"') == 1
        source = source.replace(f'"{old}"', f'"{new}"')
        variables = {name.replace(old.upper(), new.upper()): value for name, value in variables.items()}
    (copy / "__init__.py").write_text(source)
    succeed(BIN / "tandem", "train", copy, *FLOAT32, *overrides, **variables)
    return RunFolder(variables["CKPT_DIR"])


def require_same_weights(ours, theirs):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (ours, theirs))
    assert all(ours[name].equal(theirs[name]) for name in theirs)


def require_same_results(runs, folder, phases, **variables):
    for tag, run in zip("ab", runs, strict=True):
        succeed("bash", "eval/run_all.sh", MODEL=run.path, RESULTS_ROOT=folder, TAG=tag, **variables)
    ours, theirs = ({path.stem: read_json(path) for path in (folder / tag).glob("*.json")} for tag in "ab")
    assert ours.keys() == theirs.keys() == phases
    assert all(ours[phase][part] == theirs[phase][part] for phase in phases for part in ("metrics", "gens"))
