"""A scripted provider that bills by Anthropic's and OpenAI's published rules of prompt caching.

Both match a prefix only where some request's mark ended one, from 1,024 tokens, and only once that
request's response has begun. Anthropic takes four marks and looks 20 blocks back from each. OpenAI
marks the last message itself, takes three marks more, and never caches GPT-6.2's `instructions`.
"""

import json
import math
import time
from hashlib import sha256
from itertools import accumulate

from attrs import define, field

from support.model_script import Script, fail

CHARS_PER_TOKEN = 4
# Dollars for a million tokens, of claude-sonnet-5-6 and of gpt-6.2-sol alike.
INPUT, WRITE, READ, OUTPUT = 2, 2.5, 0.1, 10
_LEAST_TOKENS = 1024
_MARKS = "cache_control", "prompt_cache_breakpoint"
_READ_BY_MODEL = ("text", "content", "output", "name", "input", "arguments", "function")
_DEFINITION = ("description", "parameters", "input_schema", "tool_calls")


def tokens(value):
    """Of what the model reads or writes in a block: not its ids, types or marks."""
    if isinstance(value, str):
        return len(value) / CHARS_PER_TOKEN
    if isinstance(value, list | tuple):
        return sum(map(tokens, value))
    if not isinstance(value, dict):
        return 0
    as_json = ("input", "parameters", "input_schema")
    names = (name for name in (*_READ_BY_MODEL, *_DEFINITION) if name in value)
    return sum(tokens(json.dumps(value[n]) if n in as_json else value[n]) for n in names)


def _parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _blocks(seen):
    """Each with its role, in the order in which the model reads them."""
    yield from (("tool", tool) for tool in seen.body.get("tools", ()))
    yield from (("system", part) for part in _parts(seen.body.get("system")))
    for message in seen.history:
        role = message.get("role")
        yield from ((role, part) for part in message.get("tool_calls") or ())
        yield from (
            (role, part) for part in (_parts(message.get("content")) if role else [message])
        )


@define
class Billing:
    """A script that states the usage of `script`'s replies, which begin after `seconds`."""

    script: Script
    seconds: float
    usd: float = 0
    _readable_at: dict[bytes, float] = field(factory=dict)

    def __call__(self, seen):
        blocks = list(_blocks(seen))
        marks = [at for at, (_, block) in enumerate(blocks) if any(map(block.get, _MARKS))]
        openai = seen.api == "responses"
        if openai or seen.body.get("cache_control"):
            marks = sorted({*marks, len(blocks) - 1})
        if len(marks) > 4 and not openai:
            return fail(400, "A maximum of 4 blocks with cache_control may be provided.")
        ends = list(accumulate(tokens(block) for _, block in blocks))
        keys = list(accumulate(blocks, _extend, initial=b""))[1:]
        now, reach = time.monotonic(), math.inf if openai else 20
        hits = (
            ends[at]
            for at, key in enumerate(keys)
            if self._readable_at.get(key, math.inf) <= now
            and any(0 <= mark - at < reach for mark in marks)
        )
        read = stored = round(max(hits, default=0))
        for at in marks[-4:]:
            if ends[at] >= _LEAST_TOKENS:
                self._readable_at.setdefault(keys[at], now + self.seconds)
                stored = max(stored, round(ends[at]))
        reply = self.script(seen)
        sent = round(ends[-1] + tokens(seen.body.get("instructions")))
        said = round(tokens([reply.text, reply.tool_calls]))
        written = stored - read
        self.usd += (read * READ + written * WRITE + (sent - stored) * INPUT + said * OUTPUT) / 1e6
        return reply.using(sent, said, read, written).after(self.seconds)


def _extend(key, block):
    role, part = block
    plain = {name: value for name, value in part.items() if name not in _MARKS}
    return sha256(key + json.dumps([role, plain], sort_keys=True).encode()).digest()
