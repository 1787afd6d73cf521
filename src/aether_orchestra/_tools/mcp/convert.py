"""From MCP's tools and results to ours. No I/O."""

import base64
import json
from typing import Any

from mcp import types

from aether_orchestra._core.messages import Image, ToolResult, ToolSpec
from aether_orchestra._tools.images import MAX_IMAGE_CHARS, image_or_note
from aether_orchestra._util.text import well_formed

MAX_IMAGES = 20
_WORTH_ELIDING = 64  # characters


def well_formed_json(value: Any) -> Any:
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False)))


def tool_spec(tool: types.Tool) -> ToolSpec | None:
    """None for a tool that runs only as a Task, which the client cannot ask for."""
    if tool.execution is not None and tool.execution.task_support == "required":
        return None
    stated = tool.annotations or types.ToolAnnotations()
    hints = {
        "readOnly": stated.read_only_hint,
        "destructive": stated.destructive_hint,
        "idempotent": stated.idempotent_hint,
        "openWorld": stated.open_world_hint,
    }
    return ToolSpec(
        tool.name,
        well_formed(tool.description or tool.title or ""),
        well_formed_json(tool.input_schema),
        {hint: value for hint, value in hints.items() if value is not None},
    )


def tool_result(result: types.CallToolResult) -> ToolResult:
    texts: list[str] = []
    images: list[Image] = []
    for block in result.content:
        part = _part(block)
        if isinstance(part, str):
            texts.append(part)
        elif len(images) < MAX_IMAGES:
            images.append(part)
        else:
            texts.append(f"[image left out: a result holds at most {MAX_IMAGES}]")
    structured = result.structured_content
    blocks = [b.model_dump(by_alias=True, exclude_none=True) for b in result.content]
    if structured is not None and not _repeats(structured, texts, blocks):
        seen = {text for text in _strings(blocks) if len(text) >= _WORTH_ELIDING}
        texts.append(json.dumps(_without(structured, seen), ensure_ascii=False))
    return ToolResult("\n".join(texts), bool(result.is_error), tuple(images))


def _part(block: types.ContentBlock) -> str | Image:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent():
            return _media(block.mime_type, block.data)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _media(f"{blob.mime_type or 'binary'} resource {blob.uri}", blob.blob)
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}] {block.description or ''}".rstrip()
    return f"[{block.type} left out: it cannot be shown]"


def _media(label: str, data: str) -> str | Image:
    if len(data) > MAX_IMAGE_CHARS:
        return f"[{label} left out: {len(data) * 3 // 4:,} bytes is too large]"
    try:
        raw = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        return f"[{label} left out: it is not valid base64]"
    return image_or_note(label, raw)


def _repeats(structured: Any, texts: list[str], blocks: list[Any]) -> bool:
    """Whether the content already says this, as it is or inside a wrapper such as `result`."""
    parsed = [_parsed(text) for text in texts]
    said = [*parsed, *texts, parsed, texts, blocks, *blocks] if blocks else []
    wrapped = structured.values() if isinstance(structured, dict) and len(structured) == 1 else ()
    return any(value in said for value in (structured, *wrapped))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return _strings(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def _without(value: Any, seen: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, seen) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, seen) for item in value]
    return "[as above]" if isinstance(value, str) and value in seen else value
