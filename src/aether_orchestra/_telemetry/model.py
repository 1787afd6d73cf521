"""A span and metrics for each request that a model is sent."""

import trio
from attrs import frozen
from opentelemetry.metrics import Meter
from opentelemetry.trace import SpanKind

from aether_orchestra._core.errors import ModelError
from aether_orchestra._core.events import Emit
from aether_orchestra._core.messages import Request, Response, Tokens
from aether_orchestra._core.protocols import Model
from aether_orchestra._settings.definitions import ModelSettings
from aether_orchestra._telemetry import content
from aether_orchestra._telemetry.spans import Attributes, Span, Spans, error_type

# Where the conventions' name for a provider is not ours.
_PROVIDERS = {
    "azure-foundry": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}


class Histograms:
    """The conventions' two client metrics."""

    def __init__(self, meter: Meter) -> None:
        self._seconds = meter.create_histogram(
            "gen_ai.client.operation.duration",
            unit="s",
            explicit_bucket_boundaries_advisory=[0.01 * 2**n for n in range(14)],
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            unit="{token}",
            explicit_bucket_boundaries_advisory=[4**n for n in range(14)],
        )

    def record(
        self, labels: Attributes, seconds: float, tokens: Tokens | None, error: str | None
    ) -> None:
        self._seconds.record(seconds, {**labels, "error.type": error} if error else labels)
        if tokens:
            self._tokens.record(tokens.input, {**labels, "gen_ai.token.type": "input"})
            self._tokens.record(tokens.output, {**labels, "gen_ai.token.type": "output"})


@frozen
class TracedModel:
    model: Model
    name: str
    settings: ModelSettings
    child_id: str
    spans: Spans
    histograms: Histograms

    async def respond(self, request: Request, emit: Emit, /) -> Response:
        provider, _, model_id = self.name.partition(":")
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model_id or provider,
        }
        began, tokens, fault = trio.current_time(), None, None
        with self.spans.open("chat", model_id or provider, labels, SpanKind.CLIENT) as span:
            self._describe(request, span)
            try:
                response = await self.model.respond(request, emit)
                tokens = response.tokens
            except BaseException as error:
                tokens = error.tokens if isinstance(error, ModelError) else None
                fault = error_type(error)
                raise
            finally:
                span.set(_usage(tokens) if tokens else {})
                with self.spans.guarded():
                    seconds = trio.current_time() - began
                    self.histograms.record(self.spans.clean(labels), seconds, tokens, fault)
            reason = content.finish_reason(response)
            span.set({"gen_ai.response.finish_reasons": [reason]})
            span.content(
                "outputMessages",
                "gen_ai.output.messages",
                lambda: [content.message(response.message) | {"finish_reason": reason}],
            )
            return response

    def _describe(self, request: Request, span: Span) -> None:
        caps = filter(None, (request.max_output_tokens, self.settings.max_tokens))
        span.set(
            {
                "gen_ai.conversation.id": self.child_id,
                "gen_ai.request.max_tokens": min(caps, default=None),
                "gen_ai.request.temperature": _double(self.settings.temperature),
                "gen_ai.request.top_p": _double(self.settings.top_p),
            }
        )
        span.content(
            "systemInstructions",
            "gen_ai.system_instructions",
            lambda: content.text_parts(request.system),
        )
        span.content(
            "inputMessages",
            "gen_ai.input.messages",
            lambda: list(map(content.message, request.messages)),
        )
        span.content(
            "toolDefinitions",
            "gen_ai.tool.definitions",
            lambda: list(map(content.definition, request.tools)),
        )


def _double(number: float | None) -> float | None:
    return None if number is None else float(number)


def _usage(tokens: Tokens) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": tokens.input,
        "gen_ai.usage.output_tokens": tokens.output,
        "gen_ai.usage.cache_read.input_tokens": tokens.cached,
        "gen_ai.usage.cache_write.input_tokens": tokens.cache_written,
    }
