"""Keeping the mask that a child sees in a secret's place from being written anywhere."""

from aether_orchestra._core.errors import ToolError
from aether_orchestra._util.secrets import HIDDEN


def refuse_mask(text: str) -> None:
    if HIDDEN in text:
        raise ToolError(
            f"Nothing was done. {HIDDEN} only stands for a secret that you are not shown, and "
            "must not be written in its place. Leave it out, or refer to the secret by its "
            "variable, as in $NAME."
        )
