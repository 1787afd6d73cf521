"""What a `local:` model's name refers to, and which of its files to run."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from attrs import frozen

from aether_orchestra._core.errors import SetupError

MISSING_EXTRA = (
    "local models need the `local` extra; install it with: pip install 'aether-orchestra[local]'"
)
_FORMS = "write local:ORG/REPO, local:ORG/REPO:FILE.gguf or local:PATH"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(.+))?", re.ASCII)
_SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
# Best first: the usual trade of size against quality, then the next larger ones.
_QUANTIZATIONS = ("Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0")


@frozen
class HubModel:
    """A repository on the Hugging Face Hub, and the file in it if one was named."""

    repo: str
    file: str | None = None

    def __str__(self) -> str:
        return self.repo if self.file is None else f"{self.repo}:{self.file}"


def locate(model_id: str, root: Path) -> HubModel | Path:
    """The existing file or folder that `model_id` names, or else its place on the Hub."""
    if not model_id.strip():
        raise SetupError(f"no model is named; {_FORMS}")
    try:
        path = (root / Path(model_id).expanduser()).absolute()
        if path.is_dir() or (path.is_file() and _starts_as_gguf(path)):
            return path
        exists = path.exists()
    except (OSError, RuntimeError) as error:
        raise SetupError(f"cannot read the model: {error}") from None
    if exists:
        raise SetupError(f"{path} is not a GGUF file; name one, or a folder that holds SmolLM2")
    if (name := _HUB_NAME.fullmatch(model_id)) and not name[1].endswith(".gguf"):
        return HubModel(name[1], name[2])
    raise SetupError(f"{path} does not exist; {_FORMS}")


def _starts_as_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def pick_gguf(files: Iterable[str], wanted: str | None = None) -> list[str]:
    """The parts of the one GGUF model to run, in order, or none if `files` has no such model.

    `wanted` is a file's name, or a quantization such as `Q8_0`.
    """
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        name = PurePosixPath(file).name.lower()
        # An mmproj file is a vision adapter, which cannot run alone.
        if name.endswith(".gguf") and "mmproj" not in name:
            models.setdefault(_SHARD.sub("", file), []).append(file)
    if wanted is None and len(models) < 2:
        return next(iter(models.values()), [])
    if wanted is not None and (parts := models.get(_SHARD.sub("", wanted))):
        return parts
    for tag in _QUANTIZATIONS if wanted is None else (wanted,):
        pattern = re.compile(rf"[-._]{re.escape(tag)}\.gguf$", re.IGNORECASE)
        if len(matches := [name for name in models if pattern.search(name)]) == 1:
            return models[matches[0]]
    listed = ", ".join(parts[0] for parts in models.values())
    if wanted is None:
        raise SetupError(f"it holds several GGUF files; name one of: {listed}")
    others = f"name one of: {listed}" if models else "it has none at all"
    raise SetupError(f"it has no GGUF file {wanted!r}; {others}")
