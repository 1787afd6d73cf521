"""The `telemetry` key of settings.json. A mistake in it turns telemetry off, and nothing else."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, get_args

from aether_orchestra._core.errors import SettingsError
from aether_orchestra._settings.catalog_reading import header_secrets, read_headers
from aether_orchestra._settings.keys import unknown_keys
from aether_orchestra._settings.nodes import Node
from aether_orchestra._settings.telemetry import SIGNALS, Content, TelemetrySettings
from aether_orchestra._settings.variables import Scope
from aether_orchestra._settings.web import WebSettings

_CONTENT: tuple[Content, ...] = get_args(Content)
_ENDPOINTS = ("endpoint", "tracesEndpoint", "metricsEndpoint")
# `enabled`, `captureContent` and `otlp.protocol` are from older versions of Aether.
_KEYS = ("serviceName", "sampleRatio", *SIGNALS, "content", "otlp", "enabled", "captureContent")


def read_telemetry(layers: Iterable[tuple[Node, Scope]]) -> TelemetrySettings:
    """The files' `telemetry` values, laid one over another field by field."""
    values: dict[str, Any] = {}
    headers: dict[str, str] = {}
    secrets: list[str] = []
    given = False
    for node, scope in layers:
        try:
            if node.given:
                given = True
                for name, value in _headers(node, scope):
                    headers[name] = value
                    secrets += header_secrets(name, value)
                values |= _values(node, scope)
        except SettingsError as error:
            node.warnings.append(f"{error} (telemetry is off)")
            return TelemetrySettings(signals=(), secrets=tuple(secrets))
    signals = tuple(s for s in SIGNALS if values.get("enabled", True) and values.get(s, True))
    base = values.get("endpoint", "").rstrip("/")
    urls = {s: values.get(f"{s}Endpoint") or (base and f"{base}/v1/{s}") for s in signals}
    return TelemetrySettings(
        given=given,
        signals=signals,
        endpoints={signal: url for signal, url in urls.items() if url},
        headers=headers,
        secrets=tuple(secrets),
        content=frozenset(kind for kind in _CONTENT if values.get(kind)),
        service_name=values.get("serviceName"),
        sample_ratio=values.get("sampleRatio", 1.0),
    )


def _values(node: Node, scope: Scope) -> Iterator[tuple[str, Any]]:
    fields = _fields(node, _KEYS)
    if "captureContent" in fields:  # First, so that `content` refines it.
        yield from ((kind, fields["captureContent"].flag()) for kind in _CONTENT)
    for key, value in fields.items():
        match key:
            case "enabled":
                yield key, value.flag()
            case "serviceName":
                yield key, value.text()
            case "sampleRatio":
                yield key, value.number(0, 1)
            case "traces" | "metrics":
                yield from ((key, on.flag()) for on in _fields(value, ("enabled",)).values())
            case "content":
                yield from ((kind, on.flag()) for kind, on in _fields(value, _CONTENT).items())
            case "otlp":
                otlp = _fields(value, (*_ENDPOINTS, "headers", "protocol"))
                if "protocol" in otlp:
                    otlp["protocol"].choice(("http/protobuf",))
                yield from ((name, _url(otlp[name], scope)) for name in _ENDPOINTS if name in otlp)


def _fields(node: Node, known: Collection[str]) -> dict[str, Node]:
    for unknown in unknown_keys(node, known):
        if unknown.meant:  # It may have been meant to keep something from being sent.
            raise unknown.refusal()
        unknown.warn()
    return {key: value for key, value in node.entries() if key in known and value.given}


def _url(node: Node, scope: Scope) -> str:
    url = scope.expand(node).strip()
    try:
        WebSettings(search_url=url or None)
    except ValueError:  # The address is not quoted: it may hold a password.
        raise node.error("must be an http:// or https:// address") from None
    return url


def _headers(node: Node, scope: Scope) -> Iterator[tuple[str, str]]:
    if node["otlp"].given:
        for name, value in read_headers(node["otlp"]["headers"], scope).items():
            if not isinstance(value, str):
                raise SettingsError(value.why)
            yield name, value
