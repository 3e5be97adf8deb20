"""Variants of the tiny models."""

import shutil

from tandem_rlvr.models import tiny
from tandem_rlvr.models.model import Model

THINKING = "{% if enable_thinking %}hm{% endif %}"


def thinker(model, folder):
    """The same weights, under a chat template that has a thinking mode."""
    shutil.copytree(model.folder, folder)
    (folder / "chat_template.jinja").write_text(tiny.CHAT_TEMPLATE + THINKING)
    return Model.find(str(folder))
