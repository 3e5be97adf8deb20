"""How a run logs to wandb. It is settled at launch, as verl starts wandb only after all models have loaded."""

import importlib.util
import os
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from tandem_rlvr.core.errors import TandemError, note
from tandem_rlvr.core.settings import Settings
from tandem_rlvr.runs.folder import RunFolder
from tandem_rlvr.stack import network

WANDB_ID = "wandb_id"  # in run.json


def wandb_mode(settings: Settings) -> str:
    """Return the value for WANDB_MODE. By default a run is online if it has a key and the server answers."""
    asked, server = os.environ.get("WANDB_MODE"), os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai"
    if "wandb" not in settings.trainer.logger or asked == "disabled":
        return "disabled"
    if not importlib.util.find_spec("wandb"):
        raise TandemError("wandb is not installed in this environment. To train without it, set WANDB_MODE=disabled.")
    mode = asked or ("online" if _has_key(server) else "offline")
    if mode != "online" or getattr(settings.trainer, "wandb_proxy", None) or network.answers(server):
        return mode
    if asked:
        raise TandemError(f"WANDB_MODE=online, but {server} does not answer here. Set WANDB_MODE=offline.")
    note(f"{server} does not answer here, so wandb logs offline. Upload the run later with `wandb sync`.")
    return "offline"


def wandb_id(run: RunFolder) -> str:
    """Return the id of the run in wandb. A run that resumes keeps its own, so that its curves go on."""
    earlier = run.description().get(WANDB_ID) if run.has_begun() else None
    return os.environ.get("WANDB_RUN_ID") or earlier or uuid.uuid4().hex[:12]


def wandb_variables(mode: str, run: RunFolder) -> dict[str, str]:
    return {
        "WANDB_MODE": mode,
        "WANDB_RUN_ID": run.description()[WANDB_ID],
        "WANDB_RESUME": os.environ.get("WANDB_RESUME") or "allow",
        "WANDB_DIR": os.environ.get("WANDB_DIR") or str(run.path),
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_CONSOLE": "off",
    }


def _has_key(server: str) -> bool:
    logins = Path.home() / ".netrc"
    has_login = logins.exists() and str(urlsplit(server).hostname) in logins.read_text()
    return has_login or bool(os.environ.get("WANDB_API_KEY"))
