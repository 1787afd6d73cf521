"""Reading a document that a person will be shown."""

from pathlib import Path

from aether_orchestra._core.errors import ToolError
from aether_orchestra._tools.coding import disk
from aether_orchestra._tools.coding.workspace import explained

MAX_DOCUMENT_BYTES = 150_000


def read_bytes(path: Path, given: str) -> bytes:
    with explained(given):
        if disk.file_size(path, given) > MAX_DOCUMENT_BYTES:
            raise ToolError(f"{given} is over {MAX_DOCUMENT_BYTES:,} bytes; split it.")
        with disk.open_file(path) as file:
            disk.refuse_binary(file, given)
            return file.read()


def read_document(path: Path, given: str) -> str:
    return read_bytes(path, given).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
