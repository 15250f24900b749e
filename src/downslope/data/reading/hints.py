"""What reading learned from a model's training data, kept with the model as text."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

EVERY_COLUMN = ""


class Hint(NamedTuple):
    """About one column or, under the name `EVERY_COLUMN`, the user's own spellings of missing."""

    missing: Sequence[str] = ()
    """The unusual words that were taken as missing among numbers or dates."""
    convention: str | None = None
    """The decimal mark or date order. Only frames use it: a file must show its own."""

    @classmethod
    def of(cls, hints: Mapping[str, str], name: str) -> "Hint":
        return cls(**json.loads(hints[name])) if name in hints else cls()


def stored(hints: Mapping[str, Hint]) -> dict[str, str]:
    return {name: json.dumps(hint._asdict()) for name, hint in hints.items() if any(hint)}
