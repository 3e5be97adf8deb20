"""The docs' links lead somewhere, and the files that they name exist."""

import re

import pytest

from tandem_rlvr.core.locations import CHECKOUT

PAGES = [
    *CHECKOUT.glob("*.md"),
    *CHECKOUT.glob("docs/*.md"),
    CHECKOUT / "eval/README.md",
    CHECKOUT / "third_party/README.md",
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_each_link_and_each_named_source_file_exists(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    for name in re.findall(r"`(\w+/[\w/]+\.(?:py|sh))`", page.read_text()):
        if not ((CHECKOUT / name).exists() or any(CHECKOUT.glob(f"src/**/{name}")) or name == "train/env.sh"):
            broken.append(name)
    assert broken == []
