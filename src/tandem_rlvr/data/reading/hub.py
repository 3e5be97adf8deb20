"""Data sets on the Hub, and the copies of them that `tandem fetch` keeps for machines without a network."""

import shutil
import tempfile
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tandem_rlvr.core import pins
from tandem_rlvr.core.errors import TandemError
from tandem_rlvr.core.locations import data_root
from tandem_rlvr.stack import network

COMMIT_FILE = "hub_commit.txt"  # in a fetched copy
_commits_read: dict[str, str] = {}  # by data set, whether from the Hub, from a copy or from a file built of it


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
    if not copy.exists():
        return _download(source)
    if (copy / COMMIT_FILE).exists():
        note_commits({parts_of(source)[0]: (copy / COMMIT_FILE).read_text()})
    return datasets.load_from_disk(str(copy))


def note_commits(commits: Mapping[str, str]) -> None:
    _commits_read.update(commits)


def commits_read(sources: Iterable[str] | None = None) -> dict[str, str]:
    """Return the commit of each data set that this process has read, or of those among them that `sources` name."""
    names = _commits_read.keys() if sources is None else {parts_of(source)[0] for source in sources}
    return {name: commit for name, commit in _commits_read.items() if name in names}


def is_reachable() -> bool:
    from huggingface_hub import constants

    return not constants.HF_HUB_OFFLINE and network.answers(constants.ENDPOINT)


def _commit_of(name: str) -> str | None:
    """Return the data set's commit, or None if the Hub cannot say, as on a machine without a network."""
    import httpx
    from huggingface_hub import dataset_info

    if (commit := pins.pinned(f"data set {name}")) or not is_reachable():
        return commit
    try:
        return dataset_info(name).sha
    except (OSError, ValueError, httpx.HTTPError):  # the download then fails too, and says why
        return None


def keep_copy(source: str) -> Path:
    """Download the data set into DATA_ROOT, unless it is there already, and return its folder."""
    copy = _place_of_copy(source)
    if not copy.exists():
        splits = _download(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished_", dir=copy.parent) as scratch:
            splits.save_to_disk(whole := f"{scratch}/copy")
            for commit in commits_read([source]).values():
                Path(whole, COMMIT_FILE).write_text(commit)
            shutil.move(whole, copy)
    return copy


def _place_of_copy(source: str) -> Path:
    name, config, _ = parts_of(source)
    return data_root() / "hub" / "--".join([*name.split("/"), *filter(None, [config])])


def _download(source: str) -> Any:
    import datasets

    name, config, _ = parts_of(source)
    at_commit = {"revision": commit} if (commit := _commit_of(name)) else {}
    try:
        if config is None and "main" in datasets.get_dataset_config_names(name, **at_commit):
            config = "main"
        splits = datasets.load_dataset(name, config, **at_commit)
    except Exception as error:  # datasets has no common base for its failures
        unreachable = isinstance(error, ConnectionError | FileNotFoundError)
        reason = "no network, no access, or no such data set" if unreachable else textwrap.shorten(str(error), 200)
        if "gated" in str(error):
            reason = "it is gated: accept its terms on its page there, and run `hf auth login` or set HF_TOKEN"
        raise HubUnavailable(name, reason) from error
    if commit:
        note_commits({name: commit})
        pins.pin(f"data set {name}", commit)
    return splits
