"""From a model's name to a GGUF file on disk, through the cache."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from attrs import frozen

from aether_orchestra._core.errors import SetupError
from aether_orchestra._providers.local.source import HubModel, pick_gguf
from aether_orchestra._providers.local.worker.pipe import ParentPipe
from aether_orchestra._util import locks

_CONVERSION = 1  # raise it when the converter's output changes, so that old files are not used
_LOCK_SECONDS = 3600


@frozen
class Weights:
    """A GGUF file. `tiny` marks a conversion, which is too small for native tool calls."""

    path: Path
    tiny: bool = False


def prepare(source: HubModel | Path, channel: ParentPipe) -> Weights:
    if isinstance(source, HubModel):
        return _from_hub(source, channel)
    return _from_folder(source, channel) if source.is_dir() else Weights(source)


def _from_folder(folder: Path, channel: ParentPipe) -> Weights:
    files = {path.name: path.stat() for path in sorted(folder.iterdir()) if path.is_file()}
    if parts := pick_gguf(files):
        return Weights(folder / parts[0])
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files.items()]
    converted = _entry(folder.name, f"{folder.resolve()} {stamps}", ".gguf")
    if not converted.exists():
        with _locked(converted, channel):
            if not converted.exists():
                _convert(files, folder.joinpath, converted, channel)
    return Weights(converted, tiny=True)


def _from_hub(model: HubModel, channel: ParentPipe) -> Weights:
    converted = _entry(model.repo, str(model), ".gguf")
    # A published GGUF stays in the Hub's cache. The link saves asking the Hub which file it is.
    link = converted.with_suffix(".link")

    def cached() -> Weights | None:
        if link.exists():
            return Weights(link.readlink())
        return Weights(converted, tiny=True) if converted.exists() else None

    if weights := cached():
        return weights
    from aether_orchestra._providers.local.worker.hub import HubRepository

    with _locked(converted, channel):
        if weights := cached():
            return weights
        repository = HubRepository(model.repo, channel)
        files = repository.list_files()
        if parts := pick_gguf(files, model.file):
            first, *_ = [repository.download(part) for part in parts]
            link.unlink(missing_ok=True)
            link.symlink_to(first)
            return Weights(first)
        _convert(files, repository.download, converted, channel)
        return Weights(converted, tiny=True)


def _convert(
    files: Collection[str], fetch: Callable[[str], Path], target: Path, channel: ParentPipe
) -> None:
    from aether_orchestra._providers.local.worker.smollm2 import convert

    # The lock makes this name ours, and the next attempt overwrites what a killed one left.
    partial = target.with_suffix(".partial")
    try:
        convert(files, fetch, partial, lambda done: channel.progress("converting", done))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _entry(name: str, identity: str, suffix: str) -> Path:
    digest = hashlib.sha256(ascii((_CONVERSION, identity)).encode()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("aether-orchestra") / "models"
    return folder / f"{name.rpartition('/')[2][:48]}-{digest}{suffix}"


@contextmanager
def _locked(entry: Path, channel: ParentPipe) -> Iterator[None]:
    """Be the only process that prepares `entry`. The lock ends with us, however we end."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = entry.with_suffix(".lock").open("w")
    except OSError as error:
        raise SetupError(f"cannot write the cache ({error}); set XDG_CACHE_HOME") from None
    with lock:
        deadline = time.monotonic() + _LOCK_SECONDS
        while not locks.lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise SetupError(f"another process has held {lock.name} for an hour")
            channel.progress("waiting for another process to prepare it")
            time.sleep(0.5)
        yield
