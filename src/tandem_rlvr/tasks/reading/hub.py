"""Data sets on the Hub, and the copies of them that `tandem fetch` keeps for machines without a network."""

import shutil
import tempfile
import textwrap
from pathlib import Path
from typing import Any

from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import data_root


class HubUnavailable(TandemError):
    def __init__(self, name: str, reason: str, remedy: str = "give the path of a local copy instead") -> None:
        super().__init__(f"Could not get {name} from the Hub ({reason}), so {remedy}.")
        self.name, self.reason = name, reason

    def with_remedy(self, remedy: str) -> "HubUnavailable":
        return HubUnavailable(self.name, self.reason, remedy)


def parts_of(source: str) -> tuple[str, str | None, str | None]:
    """Split `owner/name`, `owner/name:split` or `owner/name:config:split` into the name, the config and the split."""
    name, *parts = source.split(":")
    return name, parts[0] if len(parts) == 2 else None, parts[-1] if parts else None


def splits_of(source: str) -> Any:
    """Return the data set's splits by name. A fetched copy is taken first, so that all machines read the same rows."""
    import datasets

    copy = _place_of_copy(source)
    return datasets.load_from_disk(str(copy)) if copy.exists() else _download(source)


def keep_copy(source: str) -> Path:
    """Download the data set into DATA_ROOT, unless it is there already, and return its folder."""
    copy = _place_of_copy(source)
    if not copy.exists():
        splits = _download(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished_", dir=copy.parent) as scratch:
            splits.save_to_disk(whole := f"{scratch}/copy")
            shutil.move(whole, copy)
    return copy


def _place_of_copy(source: str) -> Path:
    name, config, _ = parts_of(source)
    return data_root() / "hub" / "--".join([*name.split("/"), *filter(None, [config])])


def _download(source: str) -> Any:
    import datasets

    name, config, _ = parts_of(source)
    try:
        if config is None and "main" in datasets.get_dataset_config_names(name):
            config = "main"
        return datasets.load_dataset(name, config)
    except Exception as error:  # datasets has no common base for its failures
        unreachable = isinstance(error, ConnectionError | FileNotFoundError)
        reason = "no network, no access, or no such data set" if unreachable else textwrap.shorten(str(error), 200)
        if "gated" in str(error):
            reason = "it is gated: accept its terms on its page there, and run `hf auth login` or set HF_TOKEN"
        raise HubUnavailable(name, reason) from error
