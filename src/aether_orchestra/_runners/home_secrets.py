"""The credentials in the user's home, which a sandboxed command could pass on to a model."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from aether_orchestra._settings.variables import expand_tilde
from aether_orchestra._util.paths import real

_CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".netrc", ".pgpass"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".docker", ".vault-token", ".pypirc"),
    *(".git-credentials", ".config/git/credentials", ".config/gh", ".config/glab-cli"),
    *(".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".local/share/opencode/auth.json", ".cache/huggingface/token", ".local/share/uv/credentials"),
)
# Everyday commands fail if they cannot read these, so they get copies.
_CONFIGURATION = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".bunfig.toml", ".config/pnpm/rc", ".condarc"),
    *(".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".config/pypoetry/auth.toml"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".bundle/config"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".nuget/NuGet/NuGet.Config"),
    *(".config/composer/auth.json", ".composer/auth.json", ".terraform.d/credentials.tfrc.json"),
)
_MAX_BYTES = 1 << 20
_NAME = rb"(?:token|password|passphrase|secret|_auth|authident|(?:api|access|signing)[_.-]?key)"
_BARE = rb"""(?!(?:true|false|null|yes|no)\b)[^\s<"'{](?:(?!-->)[^\r\n<])*"""
_VALUE = rb"""(?:"([^"\n]+)|'([^'\n]+)|(""" + _BARE + b"))"
# Each match ends in the secret, which is its last group.
_SECRET = re.compile(
    b"|".join(
        (
            _NAME + rb"""["']?(?:[ \t]*[=:][ \t]*|[ \t]+(?=")|>|" value=)""" + _VALUE,
            rb"://([^\s/@]+)(?=@)",
            rb"""^BUNDLE_\w+__\w+: *["']?([^\s"'/]+:[^\s"'/]+)(?=["'\s]|$)""",
            rb'"(?:github-oauth|gitlab-token|bearer)"\s*:\s*\{([^{}]+)',
        )
    ),
    re.IGNORECASE | re.MULTILINE,
)


def credentials(environ: Mapping[str, str], wanted: Collection[Path]) -> list[Path]:
    """Those of the usual places that exist, less any that the child is meant to see."""
    return list(_found(_CREDENTIALS, environ, wanted))


def copies_without_secrets(
    environ: Mapping[str, str], wanted: Collection[Path], folder: Path
) -> dict[Path, Path]:
    """For each package manager's file that holds a secret, a copy in `folder` that does not."""
    copies: dict[Path, Path] = {}
    for path in filter(Path.is_file, _found(_CONFIGURATION, environ, wanted)):
        text = b""
        with suppress(PermissionError), path.open("rb") as file:
            text = file.read(_MAX_BYTES)
        if _SECRET.search(text):
            copies[path] = folder / str(len(copies))
            copies[path].write_bytes(_SECRET.sub(_hidden, text))
    return copies


def _hidden(found: re.Match[bytes]) -> bytes:
    start = found[0][: found.start(found.lastindex or 0) - found.start()]
    return start if start.endswith(b"{") else start + b"hidden"


def _found(
    names: Iterable[str], environ: Mapping[str, str], wanted: Collection[Path]
) -> Iterator[Path]:
    places = (real(expand_tilde(Path("~", name), environ)) for name in names)
    return (path for path in places if os.access(path, os.F_OK) and path not in wanted)
