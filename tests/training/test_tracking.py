"""A run's wandb mode and id. The server here is a stand-in on loopback, or a port on which nothing listens."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.stack import network
from tests.support.training import for_verl


@pytest.fixture
def logged_in(tmp_path, monkeypatch):
    """Returns a function that points wandb at a port, for which ~/.netrc has a key."""
    (tmp_path / ".netrc").write_text("machine 127.0.0.1\n  login user\n  password key\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("WANDB_MODE")
    network.answers.cache_clear()
    return lambda port: monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{port}")


def test_with_a_key_and_a_server_that_answers_it_is_online(start, logged_in):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        logged_in(server.server_port)
        assert start()[1]["WANDB_MODE"] == "online"


def test_with_a_key_and_a_firewall_that_drops_requests_it_is_offline_or_refused(start, logged_in, capsys, monkeypatch):
    monkeypatch.setattr(network, "PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        logged_in(silent.getsockname()[1])
        assert start()[1]["WANDB_MODE"] == "offline" and "so wandb logs offline" in capsys.readouterr().err
        with pytest.raises(TandemError, match=r"WANDB_MODE=online, but .* does not answer"):
            start(WANDB_MODE="online")


def test_a_run_that_resumes_keeps_its_id_and_a_new_one_gets_another(start, tmp_path):
    run, first = start()
    run.append_metrics({"step": 1})
    again, other = start()[1], start(CKPT_DIR=tmp_path / "other")[1]
    assert first["WANDB_RUN_ID"] == again["WANDB_RUN_ID"] != other["WANDB_RUN_ID"] and again["WANDB_RESUME"] == "allow"


def test_disabled_it_is_not_among_verls_loggers_which_would_import_it(start):
    assert for_verl(start(WANDB_MODE="disabled")[0]).trainer.logger == ["console"]
