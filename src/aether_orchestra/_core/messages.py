"""What passes between a child, its model and its tools, in no provider's dialect."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from aether_orchestra._core.outcomes import LimitReason
from aether_orchestra._util.text import well_formed

Json: TypeAlias = dict[str, Any]
ReportRequest: TypeAlias = Literal[LimitReason, "stuck", "repair"]
Stop: TypeAlias = Literal["end", "length", "pause"]


@frozen
class ToolSpec:
    """A tool as a model sees it.

    `hints` holds the MCP hints that the tool states: `readOnly`, `destructive`, `idempotent`
    and `openWorld`. A hint that it leaves out is absent, not false.
    """

    name: str
    description: str
    parameters: Json
    hints: Mapping[str, bool] = field(factory=dict)


@frozen
class ToolCall:
    """A model's request for a tool. `arguments` is the JSON as it was written, valid or not."""

    id: str
    name: str
    arguments: str = field(converter=well_formed)


@frozen
class Image:
    """A picture. `data` is base64."""

    media_type: str
    data: str = field(repr=False)


@frozen
class ToolResult:
    """What a tool tells the model."""

    text: str = field(converter=well_formed)
    is_error: bool = False
    images: tuple[Image, ...] = ()


@frozen(match_args=False)
class UserMessage:
    """A prompt, or something that the runtime tells the model.

    With a `report_request`, it asks for the report alone: at a limit, or to `repair` a bad one.
    A child's first prompt begins with the batch's context, which siblings hold once, as `shared`.
    """

    __match_args__ = ("text", "report_request")

    own: str = field(alias="text", converter=well_formed)
    report_request: ReportRequest | None = None
    shared: str = field(default="", kw_only=True, repr=False)

    @property
    def text(self) -> str:
        """All that the message says."""
        return f"{self.shared}\n\n{self.own}" if self.shared else self.own


@frozen
class Replay:
    """Provider state, such as signed reasoning, that goes back only to the model that wrote it."""

    model: str
    data: Json


@frozen
class AssistantMessage:
    """One turn of a model."""

    text: str = field(default="", converter=well_formed)
    calls: tuple[ToolCall, ...] = ()
    replay: Replay | None = None
    stop: Stop = "end"  # the loop copies this from the `Response`


@frozen
class ToolMessage:
    """The answer to one `ToolCall`."""

    call_id: str
    result: ToolResult


Message: TypeAlias = UserMessage | AssistantMessage | ToolMessage


@frozen(kw_only=True)
class Request:
    """Everything that a model needs for one turn.

    With `may_call_tools` false the tools stay listed, so that the cached prefix and the earlier
    calls stay valid, but the model must answer in text. `schema` asks for JSON of that shape
    where the endpoint can enforce it. `max_output_tokens` lowers the model's own cap.
    `data_schema` is the shape of the report's `data`, for a model that is held to one in any turn.
    """

    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    may_call_tools: bool = True
    schema: Json | None = None
    data_schema: Json | None = None
    max_output_tokens: int | None = None


@frozen
class Tokens:
    """What one request used. `cached` (read) and `cache_written` are parts of `input`.

    `usd` is its cost, if the provider stated that. It counts in place of the model's price.
    """

    input: int
    output: int
    cached: int = 0
    cache_written: int = 0
    usd: float | None = None


@frozen
class Response:
    """A complete turn.

    `stop` is `length` when the output cap cut it, and `pause` when the provider wants it sent
    back to go on. `tokens` is None when the provider did not say.
    """

    message: AssistantMessage
    stop: Stop = "end"
    tokens: Tokens | None = None
