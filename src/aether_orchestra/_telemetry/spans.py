"""The one way to make a span, so that no key gets into one and no fault gets out."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import trio
from attrs import define, frozen
from opentelemetry import trace

from aether_orchestra._core.errors import ModelError
from aether_orchestra._settings.telemetry import Content
from aether_orchestra._util.groups import first
from aether_orchestra._util.secrets import Secrets
from aether_orchestra._util.text import well_formed

logger = logging.getLogger("aether_orchestra")

Attributes: TypeAlias = Mapping[str, Any]

MAX_NAME_CHARS = 256
MAX_TEXT_CHARS = 16_000


@frozen
class Spans:
    _tracer: trace.Tracer
    _secrets: Secrets
    content: frozenset[Content]

    @contextmanager
    def open(
        self,
        operation: str,
        target: str,
        attributes: Attributes,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> Iterator["Span"]:
        """A child of the current span, and itself current for the tasks started inside."""
        name = f"{operation} {self.text(target, MAX_NAME_CHARS)}"
        known = self.clean({"gen_ai.operation.name": operation, **attributes})
        span = Span(trace.INVALID_SPAN, self)
        current = ExitStack()
        with self.guarded():
            span.inner = self._tracer.start_span(name, kind=kind, attributes=known)
            current.enter_context(trace.use_span(span.inner, end_on_exit=True))
        try:
            yield span
        except BaseException as error:
            span.fail(error_type(error), str(error))
            raise
        finally:
            # Closed without the exception, whose text and traceback the SDK would record.
            with self.guarded():
                current.close()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A program's span processors run inside our calls. Their faults are not the child's."""
        try:
            yield
        except Exception as error:
            logger.warning("telemetry failed: %s", self.text(repr(error)))

    def clean(self, attributes: Attributes) -> dict[str, Any]:
        return {
            name: self.text(value, MAX_NAME_CHARS) if isinstance(value, str) else value
            for name, value in attributes.items()
            if value is not None
        }

    def text(self, text: str, most: int = MAX_TEXT_CHARS) -> str:
        # Hidden before it is cut, or the cut could leave half of a key.
        text = well_formed(self._secrets.hide(text))
        return text if len(text) <= most else f"{text[:most]}… [{len(text) - most} more characters]"

    def encode(self, value: object) -> str:
        """Text as it is, the rest as JSON. Keys are hidden before escapes can disguise them."""

        def tidy(value: object) -> object:
            match value:
                case str():
                    return self.text(value)
                case dict():
                    return {tidy(name): tidy(item) for name, item in value.items()}
                case list() | tuple():
                    return list(map(tidy, value))
            return value

        if isinstance(value, str):
            return self.text(value)
        return json.dumps(tidy(value), ensure_ascii=False)


@define
class Span:
    inner: trace.Span
    _spans: Spans
    _failed: bool = False

    def set(self, attributes: Attributes) -> None:
        self.inner.set_attributes(self._spans.clean(attributes))

    def content(self, kind: Content, name: str, make: Callable[[], object]) -> None:
        if kind in self._spans.content and self.inner.is_recording():
            with self._spans.guarded():
                self.inner.set_attribute(name, self._spans.encode(make()))

    def fail(self, kind: str, message: str = "") -> None:
        """The first cause stands. A message can quote either side of a conversation."""
        if not self._failed:
            self._failed = True
            told = message and {"inputMessages", "outputMessages"} <= self._spans.content
            self.set({"error.type": kind})
            self.inner.set_status(
                trace.StatusCode.ERROR, self._spans.text(message if told else kind)
            )


def error_type(error: BaseException) -> str:
    match cause := first(error):
        case trio.Cancelled() | KeyboardInterrupt():
            return "cancelled"
        case ModelError():
            return cause.fault
    return type(cause).__qualname__
