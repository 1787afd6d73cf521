"""What a model cannot do on any API: write past its ceiling, or see images.

Neither is the user's doing, since a budget sets caps and tools return images. So both are learnt
from the rejection, and the request is fitted to them.
"""

import re

from attrs import evolve

from aether_orchestra._core.messages import Message, Request, Response, ToolMessage
from aether_orchestra._providers.apis.wire import Dialect, lowest

NO_IMAGES = re.compile(
    r"image(?:_url| inputs?)\W+(?:is|are) (?:not|only) supported|unknown variant\W+image_url"
    r"|(?:not|n't|endpoints found that) support (?:image inputs?|images|vision)\b"
    r"|not a multimodal model"
)
_MOST_OUTPUT_TOKENS = 128_000
_CAP_FIELD = re.compile(r"max_(?:completion_|output_)?tokens")
_CEILING = re.compile(
    r"(?:\d > (?=\d+, which is the maximum)|supports at most |range of max_tokens is \[1, "
    r"|less than or equal to\W+|expected a value <= )([1-9]\d{0,8})\b"
)


def learn(dialect: Dialect, complaint: str) -> Dialect:
    if NO_IMAGES.search(complaint):
        return evolve(dialect, omit=dialect.omit | {"images"})
    if _CAP_FIELD.search(complaint) and (stated := _CEILING.search(complaint)):
        return evolve(dialect, ceiling=lowest(dialect.ceiling, int(stated[1])))
    return dialect


def room_to_think(dialect: Dialect, response: Response) -> Dialect:
    """With a higher cap, if the model thought until our usual one and so said nothing."""
    said, tokens = response.message, response.tokens
    if said.text or said.calls or not tokens or tokens.output < dialect.usual_cap:
        return dialect
    return evolve(dialect, usual_cap=min(4 * dialect.usual_cap, _MOST_OUTPUT_TOKENS))


def visible(request: Request, dialect: Dialect) -> tuple[Message, ...]:
    """The history, with a note for each result's images if the model cannot see them."""
    if "images" not in dialect.omit:
        return request.messages
    return tuple(map(_without_images, request.messages))


def _without_images(message: Message) -> Message:
    if not (isinstance(message, ToolMessage) and message.result.images):
        return message
    result = message.result
    note = f"[{len(result.images)} image(s) left out: this model cannot see images]"
    return evolve(message, result=evolve(result, text=f"{result.text}\n{note}", images=()))
