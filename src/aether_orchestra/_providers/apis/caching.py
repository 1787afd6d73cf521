"""Where a request asks for its prefix to be cached.

A request runs from most shared to least: tools, the agent's prompt, the batch's context, and then
what is the child's own. Marks end the parts that siblings share.
"""

import json
from hashlib import sha256

from aether_orchestra._core.messages import Json, Request, UserMessage
from aether_orchestra._providers.apis.wire import Dialect, never_blank

CONTROL: Json = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT: Json = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def mark_for(dialect: Dialect) -> Json:
    """The field that this endpoint takes as a mark. Empty if it needs none, or has refused it."""
    name = dialect.cache_mark
    return {} if name is None or name in dialect.omit else {name: (CONTROL | BREAKPOINT)[name]}


def refused_mark(dialect: Dialect, complaint: str) -> set[str]:
    return {name for name in mark_for(dialect) if name in complaint}


def user_content(message: UserMessage, kind: str, mark: Json) -> str | list[Json]:
    """One text, or the batch's context apart, in parts of this `kind`, if that can be marked."""
    if not (mark and message.shared.strip()):
        return never_blank(message.text)
    shared = {"type": kind, "text": f"{message.shared}\n\n"} | mark
    return [shared, {"type": kind, "text": never_blank(message.own)}]


def cache_key(request: Request) -> str:
    """The same for all requests that begin alike, so that they are routed to one cache."""
    prefix = json.dumps([request.system, [tool.name for tool in request.tools]])
    return sha256(prefix.encode()).hexdigest()[:32]
