"""What a check reports."""

from typing import NamedTuple


class Finding(NamedTuple):
    """A fact about the machine. It is a problem if it has a `fix`."""

    text: str
    fix: str | None = None
