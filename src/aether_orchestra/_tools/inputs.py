"""For a child with no file tool: the rest of the results that were cut to fit its prompt."""

from typing import Annotated

from pydantic import Field

from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.errors import ToolError
from aether_orchestra._core.inputs import inputs_text
from aether_orchestra._tools.typed import READS, tool

_PAGE_CHARS = 8000


def has_cut_inputs(context: ChildContext) -> bool:
    if not context.inputs.results:
        return False
    whole = inputs_text(context.inputs.results)
    return not any(whole in told for told in (context.shared_text, *context.notes))


@tool(READS)
async def read_results(
    context: ChildContext,
    child_id: Annotated[str | None, "Of one result. Leave it out for all."] = None,
    offset: Annotated[int, Field(ge=0)] = 0,
) -> str:
    """Read the file with the whole of the results that are cut in your task, a page at a time."""
    wanted = [each for each in context.inputs.results if each.child_id.startswith(child_id or "")]
    if not wanted:
        raise ToolError("No result has that childId. Copy one from a <result> tag.")
    text, end = inputs_text(wanted), offset + _PAGE_CHARS
    rest = f"{len(text) - end:,} more characters; go on from offset {end}"
    return f"{text[offset:end]}\n[{rest if end < len(text) else 'end'}]"
