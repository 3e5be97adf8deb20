import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import settings

from tandem_rlvr.core import variables
from tandem_rlvr.core.files import read_journal, read_json
from tandem_rlvr.core.locations import CHECKOUT
from tandem_rlvr.core.stray_variables import REFUSED
from tandem_rlvr.stack import hardware
from tests.support.commands import environment, succeed
from tests.support.launches import Launch
from tests.support.proxy import recording_proxy
from tests.support.training import tiny_settings

os.environ["OMP_NUM_THREADS"] = "1"  # with tiny models a second thread only waits, and for long on a busy machine
settings.register_profile("quick", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("quick")

SLURM_GPUS = {"ROCR_VISIBLE_DEVICES": "0,1"}  # which verl's workers refuse
OURS = {*variables.VARIABLES, *REFUSED} - {"TANDEM_ENV_BIN", "TANDEM_DEVICE"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all that start engines, so they share their runs and never overlap."""
    for item in items:
        if item.get_closest_marker("stack") or item.get_closest_marker("full"):
            item.add_marker(pytest.mark.xdist_group("stack"))


def pytest_terminal_summary(terminalreporter):
    """Name each test that was skipped, under its reason."""
    by_reason = defaultdict(set)
    for report in terminalreporter.stats.get("skipped", []):
        by_reason[report.longrepr[2].removeprefix("Skipped: ")].add(report.nodeid.partition("[")[0].partition("@")[0])
    for reason, names in by_reason.items():
        terminalreporter.write_line(f"Skipped ({reason}):", yellow=True)
        terminalreporter.write_line("\n".join(f"  {name}" for name in sorted(names)))


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Neither the caller's settings nor their folders reach a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (*OURS, "SLURM_JOB_END_TIME"):
            patch.delenv(name, raising=False)
        for name in ("CKPT_ROOT", "DATA_ROOT", "RESULTS_ROOT"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        patch.setenv("WANDB_MODE", "offline")
        yield


@pytest.fixture(autouse=True)
def own_gpus():
    """A dry run that a test makes in its own process must not leave its assumed GPUs to the next test."""
    yield
    hardware.assume_gpus([])


@pytest.fixture(scope="session")
def real_data():
    """Public benchmarks and model responses, which the repository does not carry."""
    folder = Path(os.environ.get("TANDEM_TEST_DATA") or CHECKOUT.parent / "shared/data")
    if not (folder / "math500.jsonl").exists():
        pytest.skip("needs public data sets, which the repository does not carry; see CONTRIBUTING.md")
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Two different tiny Qwen3 models."""
    from tandem_rlvr.models.tiny import tiny_model

    folder = tmp_path_factory.mktemp("tiny")
    return tiny_model(folder / "senior", seed=1), tiny_model(folder / "junior", seed=2)


@pytest.fixture(scope="session")
def bytewise(tmp_path_factory):
    """A tokenizer that can spell any text, for scripted models."""
    from tests.support.from_solo import byte_model

    return byte_model(tmp_path_factory.mktemp("speller"))


@pytest.fixture
def first_release(tmp_path):
    """Two tiny models, their problems, a run of two steps and its results, as commit 60d489f wrote them."""
    shutil.unpack_archive(CHECKOUT / "tests/fixtures/format_1.tar.xz", folder := tmp_path / "format_1", filter="data")
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text().replace("/tmp/release-1", str(folder)))
    return folder


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """One real run of train/tandem_grpo.sh, which many tests read and none changes."""
    # vLLM's first look at an architecture takes a process of 0.5 GiB, which would be the peak of so small a run.
    succeed(sys.executable, "-c", "import vllm; vllm.ModelRegistry.models['Qwen3ForCausalLM'].inspect_model_cls()")
    settings = tiny_settings(tmp_path_factory.mktemp("trained"), tiny)
    with recording_proxy() as (proxy, asked), Launch(settings | proxy | SLURM_GPUS) as launch:
        launch.wait_for_step(1)
        http_servers = launch.ports_that_serve("/v1/models", "SeniorServer")
        ending = launch.ending(900)
    assert (ending.status, ending.survivors) == (0, []), ending.printed
    return SimpleNamespace(
        run=launch.run,
        printed=ending.printed,
        settings=settings,
        peak_memory=launch.peak_memory,
        sockets=launch.sockets,
        web_requests=asked,
        http_servers=http_servers,
    )


@pytest.fixture(scope="session")
def evaluated(trained, tmp_path_factory):
    """eval/run_all.sh on the shared run, found as the latest. It is killed during solo sampling, and started again."""
    root = tmp_path_factory.mktemp("evaluated")
    settings = {"CKPT_ROOT": trained.run.path.parent, "RESULTS_ROOT": root, "N": 160}
    folder = root / "run_step_2"
    partial = folder / "solo.partial.jsonl"
    with subprocess.Popen(["bash", "eval/run_all.sh"], env=environment(**settings), cwd=CHECKOUT) as first:
        while first.poll() is None and not (partial.exists() and partial.read_bytes().count(b"\n") > 20):
            time.sleep(0.01)
        children = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    saved = list(read_journal(partial))[1:]
    printed = succeed("bash", "eval/run_all.sh", **settings)
    files = {path.stem: read_json(path) for path in folder.glob("*.json")}
    return SimpleNamespace(folder=folder, settings=settings, saved=saved, printed=printed, orphans=children, **files)


@pytest.fixture(scope="module")
def open_page():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH, or CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        faults = []

        def open_page(path, width=1280, scheme="light"):
            page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
            page.on("pageerror", faults.append)
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
            page.goto(path.as_uri())
            return page

        yield open_page
        browser.close()
    assert faults == []
