"""A study on a CPU starts its commands as forks of one server."""

import signal

import pytest

from tandem_rlvr import TandemError
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import versions
from tandem_rlvr.stack.environment import READ_AFTER_IMPORTS
from tandem_rlvr.studies import commands
from tandem_rlvr.training.launch import supervisor
from tandem_rlvr.training.launch.processes import driver_variables, usual_cpu_variables


def at_import(variables):
    return {name: value for name, value in variables.items() if name not in READ_AFTER_IMPORTS}


@pytest.mark.parametrize(
    ("settings", "is_served"),
    [({"ENGINE": "paired"}, True), ({"ENGINE": "relay"}, True), ({"ENFORCE_EAGER": "false"}, False)],
)
def test_the_server_imports_under_the_variables_of_a_usual_driver(resolved, tmp_path, settings, is_served):
    needed = driver_variables(resolved(**settings), RunFolder(tmp_path), [])
    assert (at_import(needed) == at_import(usual_cpu_variables())) == is_served


def test_there_is_no_server_for_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(versions, "vllm_device", lambda: "gpu")
    assert commands.start_server({}, tmp_path) is None


def test_a_second_signal_does_not_interrupt_a_launcher_that_is_stopping():
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    supervisor.stop_on_signals()
    try:
        with pytest.raises(TandemError, match="Stopped by SIGTERM"):
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_IGN
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
