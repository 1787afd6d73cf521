"""OpenTelemetry, when someone listens. Until then nothing beyond this file is imported."""

import logging
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

import trio

from aether_orchestra._settings.telemetry import Signal, TelemetrySettings
from aether_orchestra._util.secrets import Secrets

if TYPE_CHECKING:
    from aether_orchestra._telemetry.tracing import Tracing

logger = logging.getLogger("aether_orchestra")

_NO_EXTRA = (
    "telemetry: nothing is exported, as that needs the `otel` extra; "
    "install it with: pip install 'aether-orchestra[otel]'"
)
_NO_ADDRESS = (
    'telemetry: nothing is exported, as there is no collector; set "otlp": {"endpoint": ...} '
    "or OTEL_EXPORTER_OTLP_ENDPOINT"
)


class Telemetry:
    """The tracing of one version of the settings. Any exporters close with `nursery`."""

    def __init__(
        self,
        settings: TelemetrySettings,
        environ: Mapping[str, str],
        secrets: Secrets,
        nursery: trio.Nursery,
    ) -> None:
        self._settings = settings
        self._secrets = secrets
        self._tracing: Tracing | None = None
        if (endpoints := _endpoints(settings, environ)) and _extra_is_installed():
            try:
                from aether_orchestra._telemetry.export import Export

                export = Export(settings, endpoints)
            except Exception as error:  # The SDK reads OTEL_* variables, which can be wrong.
                logger.warning("telemetry is off: %s", secrets.hide(repr(error)))
            else:
                nursery.start_soon(export.keep)
                self._tracing = export.tracing(secrets)

    def tracing(self) -> "Tracing | None":
        """Asked for each batch and child, since a program can set its provider at any time."""
        if self._tracing is None and self._settings.signals and _program_traces():
            from aether_orchestra._telemetry.tracing import Tracing

            self._tracing = Tracing.of_program(self._settings, self._secrets)
        return self._tracing


def telemetry_problems(settings: TelemetrySettings, environ: Mapping[str, str]) -> Iterator[str]:
    """Why a `telemetry` setting would export nothing here."""
    if _endpoints(settings, environ):
        if not _extra_is_installed():
            yield _NO_EXTRA
    elif settings.given and settings.signals and not _program_traces():
        yield _NO_ADDRESS


def _endpoints(settings: TelemetrySettings, environ: Mapping[str, str]) -> dict[Signal, str]:
    """The variables only complete a setting, and a program's provider will have read them."""
    found: dict[Signal, str] = {}
    if settings.given and not _program_traces():
        base = environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").rstrip("/")
        for signal in settings.signals:
            own = environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
            if url := own or (base and f"{base}/v1/{signal}"):
                found[signal] = url
    return {**found, **settings.endpoints}


def _program_traces() -> bool:
    # Whoever has set a provider has imported this. Another thread may be half-way through it.
    api = sys.modules.get("opentelemetry.trace")
    if api is None or not hasattr(api, "get_tracer_provider"):
        return False
    idle = (api.ProxyTracerProvider, api.NoOpTracerProvider)
    return not isinstance(api.get_tracer_provider(), idle)


def _extra_is_installed() -> bool:
    try:
        return all(map(find_spec, ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http")))
    except ImportError:
        return False
