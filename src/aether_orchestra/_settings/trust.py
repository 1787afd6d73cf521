"""The powers that a project's files ask for, and the user's approvals of them."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.state import state_directory
from aether_orchestra._util.text import printable

TRUST_VARIABLE = "AETHER_ORCHESTRA_TRUST"


@frozen
class Power:
    """One thing that the file `source` asks for. `text` tells a person, and holds no secret.

    `digest` changes when the power does. It is made from what is written, with no variable
    expanded, so that a terminal and a host agree on it.
    """

    source: str = field(eq=False)
    text: str = field(eq=False)
    digest: str

    @classmethod
    def of(cls, source: str, text: str, *identity: object) -> "Power":
        spelt = json.dumps([source, *identity], sort_keys=True, default=str)
        return cls(source, text, hashlib.sha256(spelt.encode()).hexdigest())

    def __str__(self) -> str:
        line = f"{self.source}: {self.text}" if self.source else self.text
        return printable(line).replace("\n", "\\n")


# Nothing is refused for want of this one: its tools are just not offered.
LANGUAGE_SERVERS = Power.of(
    "", "give language servers, which run the project's code, to agents with no shell", "lsp"
)


@frozen
class Approvals:
    """One project's approvals: a digest on each line of `file`, which is read at every use.

    `everything` approves the project for this process alone.
    """

    file: Path | None = None
    everything: bool = False

    @classmethod
    def of(cls, root: Path, environ: Mapping[str, str]) -> "Approvals":
        name = hashlib.sha256(os.fsencode(root)).hexdigest()
        return cls(state_directory(environ) / "trust" / name, environ.get(TRUST_VARIABLE) == "1")

    def missing(self, powers: Iterable[Power]) -> list[Power]:
        if self.everything or not (powers := list(powers)):
            return []
        try:
            stored = self.file.read_bytes().split() if self.file else []
        except OSError:
            stored = []
        return [power for power in powers if power.digest.encode() not in stored]

    def cover(self, power: Power) -> bool:
        return not self.missing([power])

    def add(self, powers: Iterable[Power]) -> None:
        assert self.file
        if not (new := Approvals(self.file).missing(powers)):
            return
        try:
            self.file.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.file.parent.mkdir(mode=0o700, exist_ok=True)
            with self.file.open("a", encoding="ascii") as file:
                # The line break comes first, so that a write that was cut short spoils no other.
                file.write("".join(f"\n{power.digest}" for power in new))
        except OSError as error:
            raise SettingsError(
                f"Cannot save the approval in {self.file}: {error.strerror}"
            ) from None

    def revoke(self) -> None:
        assert self.file
        try:
            self.file.unlink(missing_ok=True)
        except OSError as error:
            raise SettingsError(f"Cannot remove {self.file}: {error.strerror}") from None


class TrustError(SettingsError):
    """The project's files ask for powers that the user has not approved. Nothing was started.

    `question` lists them for a person. If that person agrees, call `approve` and try again.
    """

    def __init__(
        self, message: str, question: str, powers: Sequence[Power], approvals: Approvals
    ) -> None:
        super().__init__(message)
        self.question = question
        self._powers = powers
        self._approvals = approvals

    def approve(self) -> None:
        """Store an approval of just the powers in `question`."""
        self._approvals.add(self._powers)
