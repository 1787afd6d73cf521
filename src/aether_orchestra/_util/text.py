"""Making text safe to store, send and show."""

import json
import re
import unicodedata

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def camel(name: str) -> str:
    """A Python name as configuration and tool arguments spell it."""
    first, *rest = name.rstrip("_").split("_")
    return first + "".join(word.title() for word in rest)


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no encoder takes, and rejoin pairs that were split."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Replace the characters that could steer a terminal. Newlines and tabs stay."""
    return _CONTROLS.sub("\ufffd", well_formed(text).replace("\r\n", "\n"))


def one_line(text: str, width: int = 160) -> str:
    """Printable text on a single line of at most `width` characters."""
    line = printable(" ".join(text[: width * 8].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def label(name: str, width: int = 160) -> str:
    """A name that a model may have chosen, quoted if it could seem to end where it does not."""
    line = one_line(name, width)
    return json.dumps(line, ensure_ascii=False) if re.search(r":( |$)", line) else line


def composed(name: str) -> str:
    """One spelling for names that look the same: macOS writes "é" as two characters."""
    return unicodedata.normalize("NFC", name)
