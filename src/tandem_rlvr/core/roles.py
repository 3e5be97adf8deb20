"""The three kinds of role that a recipe can give a model. The role NAME takes its model from NAME_MODEL."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Trained:
    """The role of a model that learns. The first such role of a recipe also takes its model from POLICY_MODEL."""

    kind: ClassVar = "trained"
    optional: ClassVar = False


@dataclass(frozen=True)
class Frozen:
    """The role of a model that never changes, and that can take turns with the first trained role.

    The two exchange token ids, so they must share a tokenizer. The first such role also takes JUNIOR_MODEL.
    """

    kind: ClassVar = "frozen"
    optional: bool = False  # An optional role takes part only if the user names a model for it.
    takes_turns: bool = True  # False if in training it only scores, or writes alone.


@dataclass(frozen=True)
class Helper:
    """The role of a model that never changes and writes alone. It is given text, so it may have any tokenizer."""

    kind: ClassVar = "helper"
    optional: bool = False  # An optional role takes part only if the user names a model for it.


Role = Trained | Frozen | Helper
