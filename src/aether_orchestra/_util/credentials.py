"""Telling which variables hold secrets, and how widely each can be hidden.

A value that no ordinary text holds is hidden everywhere. A weak one, such as `swordfish`, is hidden
only after its name. A stock one, such as `postgres`, is hidden only on a line just like its own.
"""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from aether_orchestra._util.secrets import LEAST_CHARS, Secrets

# These match a name in upper case, with `_` between its words.
_CREDENTIAL = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:^|_)(?:PASS|PAT)|_PWD?"
    r"|(?:API|ACCESS|SECRET|PRIVATE|MASTER|SIGNING|ENCRYPTION|LICENSE)_?KEY(?:_ID)?)_?\d*$"
)
_PERHAPS = re.compile(
    r"(?:TOKEN|SECRETS?|PASSWORDS?|PASSWD|CREDENTIALS?|APIKEY"
    r"|(?:^|_)(?:KEYS?|PASS|PAT|AUTH|AUTHORIZATION|BEARER|JWT|COOKIE|SALT|DSN|WEBHOOK))(?:_|$)"
)
_ABOUT = re.compile(
    r"(?:^|_)(?:FILE|PATH|DIR|SOCK|ID|NAME|USER|USERNAME|EMAIL|HOST|DOMAIN|TYPE|METHOD|HEADER"
    r"|PREFIX|ARN|SHA|COMMIT|VERSION)$"
)

_URL = re.compile(r"[a-zA-Z][\w+.:-]{0,40}://")
_USERINFO = re.compile(r"(?P<name>://[^\s/:@]*):(?P<value>[^\s/]+)@")
_PARAMETER = re.compile(
    r"(?i)[;?& ](?P<name>[\w-]{0,20}(?:password|pwd|secret|token|(?:api|account|access)[_-]?key))"
    r"=(?P<value>[^\s;&]+)"
)
_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_KEY_LINE = re.compile(r"(?:^|(?<=\n)|(?<=\\n))[A-Za-z0-9+/=]{8,}(?=\r?\n|\\n|$)")
_WORD = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)?(?:1|12|123|1234|12345|123456)?")
_NOT_A_VALUE = re.compile(r"(?is)true|false|yes|off|none|null|.{0,2}|\$\{.*\}|\$\(.*|\$[a-z_]+")
_STOCK = re.compile(
    r"(?:my|dev|test|local)?(?:postgres|postgresql|mysql|mariadb|mongo|mongodb|redis|minio|root"
    r"|minioadmin|admin|guest|user|pass|password|secret|token|key|dev|development|test|testing"
    r"|local|default|docker|dummy|x+)\d*|\d+|your.*|.*(?:here|example|changeme|placeholder).*"
)
_PHRASE_CHARS = 16  # from this length, even plain words are unlikely to be met by chance
_PERHAPS_CHARS = 12


def add_variable(secrets: Secrets, name: str, value: str, line: str | None = None) -> None:
    """Add what is secret in a variable. `line` is its assignment, if it comes from a file.

    Secrets are what such files are for, so there a random value needs no telling name.
    """
    value, words = value.strip(), _words_of(name)
    spelt = line or f"{name}={value}"
    for found in (*_USERINFO.finditer(value), *_PARAMETER.finditer(value)):
        for password in {found["value"], unquote(found["value"])}:
            _add(secrets, found["name"], password, spelt)
    if _is_path(value):
        return
    credential = bool(_CREDENTIAL.search(words))
    perhaps = bool(_PERHAPS.search(words)) and not _ABOUT.search(words)
    if _URL.match(value) and not credential:
        if perhaps or (line and not _ABOUT.search(words)):
            secrets.add(*random_parts(value))
    elif credential or (perhaps and len(value) >= _PERHAPS_CHARS and not _is_words(value)):
        _add(secrets, name, value, spelt)
    elif line and not _ABOUT.search(words) and (parts := list(random_parts(value))):
        secrets.add(*(parts if re.search(r"\s", value) else [value]))


def random_parts(value: str) -> Iterator[str]:
    """The runs of letters and digits that nobody would have chosen."""
    return (run for run in _RUN.findall(value) if len(re.findall(r"\d+", run)) > 1 or _mixed(run))


def _mixed(run: str) -> bool:
    return 4 * len(re.findall("[a-z][A-Z]|[A-Z][A-Z][a-z]", run)) >= len(run)


def _add(secrets: Secrets, name: str, value: str, line: str) -> None:
    if _NOT_A_VALUE.fullmatch(value):
        return
    plain = _is_words(value) or value.isdigit()
    if plain and len(value) < 2 * _PHRASE_CHARS and _STOCK.fullmatch(_squashed(value)):
        before, found, after = line.rpartition(value)
        if found:  # A page or a search puts a line's number before it.
            start, end = rf"(?:^|(?<=\d[\t:-])){re.escape(before)}", rf"{re.escape(after)}\r?$"
            secrets.add_between(start, value, end)
    elif len(value) < (_PHRASE_CHARS if plain else LEAST_CHARS):
        secrets.add_between(rf"""{re.escape(name)}["']? *[=:] *["']?""", value, r"(?!\w)|$")
    else:
        # A private key's lines are shown numbered, or one at a time.
        secrets.add(value, *(each for each in _KEY_LINE.findall(value) if not _is_words(each)))


def _words_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).upper()


def _squashed(value: str) -> str:
    return re.sub(r"[\W_]", "", value).lower()


def _is_words(value: str) -> bool:
    return all(map(_WORD.fullmatch, re.split(r"[-_. <>]", value)))


def _is_path(value: str) -> bool:
    # A key in base64 may start with a slash too.
    return value.startswith(("./", "../", "~/")) or (value[:1] == "/" and os.path.lexists(value))
