import pytest
from omegaconf import OmegaConf

from tandem_rlvr.sampling.loading import find_recipe
from tandem_rlvr.training.config.resolve import Draft
from tandem_rlvr.training.config.trees import typed
from tandem_rlvr.training.launch import launcher, supervisor
from tests.support.training import tiny_settings


@pytest.fixture
def dry_run(monkeypatch, capsys):
    def resolve(arm, *overrides, **variables):
        capsys.readouterr()
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        launcher.dry_run(arm, overrides, "settings")
        return typed(OmegaConf.to_container(OmegaConf.create(capsys.readouterr().out)))

    return resolve


@pytest.fixture
def resolved(monkeypatch):
    """The typed settings alone."""

    def resolved(arm="tandem_grpo", *overrides, **variables):
        for name, value in ({"PROFILE": "cpu"} | variables).items():
            monkeypatch.setenv(name, str(value))
        return Draft(find_recipe(str(arm)), overrides).settings()

    return resolved


@pytest.fixture
def start(tiny, tmp_path, monkeypatch):
    """The launcher, up to where it would start the driver. Returns the run, and the driver's variables."""

    def start(*overrides, arm="tandem_grpo", **changes):
        for name, value in tiny_settings(tmp_path, tiny, **changes).items():
            monkeypatch.setenv(name, str(value))
        given = {}
        monkeypatch.setattr(supervisor, "run_driver", lambda module, run, variables, *others: given.update(variables))
        return launcher.train(str(arm), overrides), given

    return start
