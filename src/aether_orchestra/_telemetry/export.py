"""Providers of our own, which send OTLP from the SDK's threads. They are never made global."""

import logging
import os
from collections.abc import Callable, Mapping
from importlib.metadata import version

import trio
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from aether_orchestra._settings.telemetry import Signal, TelemetrySettings
from aether_orchestra._telemetry.tracing import SCOPE, Tracing
from aether_orchestra._util.secrets import Secrets

logger = logging.getLogger("aether_orchestra")

CLOSE_SECONDS = 2


class Export:
    def __init__(self, settings: TelemetrySettings, endpoints: Mapping[Signal, str]) -> None:
        self._settings = settings
        self._tracers: trace.TracerProvider = trace.NoOpTracerProvider()
        self._meters: metrics.MeterProvider = metrics.NoOpMeterProvider()
        # For each signal: send what is left and stop; and give up sending.
        self._endings: list[tuple[Callable[[], object], Callable[[], object]]] = []
        name = settings.service_name or os.environ.get("OTEL_SERVICE_NAME") or SCOPE
        resource = Resource.create({"service.name": name, "service.version": version(SCOPE)})
        try:
            if url := endpoints.get("traces"):
                self._send_traces(url, resource)
            if url := endpoints.get("metrics"):
                self._send_metrics(url, resource)
        except Exception:
            for flush, _ in self._endings:  # With nothing to send, this only ends a thread.
                flush()
            raise

    def _send_traces(self, url: str, resource: Resource) -> None:
        exporter = OTLPSpanExporter(url, headers=dict(self._settings.headers))
        sampler = ParentBasedTraceIdRatio(self._settings.sample_ratio)
        self._tracers = provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
        # A span with content can hold a whole conversation, and collectors cap a request's size.
        queued, at_once = (4096, 32) if self._settings.content else (32768, 512)
        provider.add_span_processor(
            BatchSpanProcessor(exporter, max_queue_size=queued, max_export_batch_size=at_once)
        )
        self._endings.append((provider.shutdown, exporter.shutdown))

    def _send_metrics(self, url: str, resource: Resource) -> None:
        exporter = OTLPMetricExporter(url, headers=dict(self._settings.headers))
        reader = PeriodicExportingMetricReader(exporter)
        self._meters = provider = MeterProvider([reader], resource, shutdown_on_exit=False)
        self._endings.append((provider.shutdown, exporter.shutdown))

    def tracing(self, secrets: Secrets) -> Tracing:
        return Tracing(self._tracers, self._meters, self._settings, secrets)

    async def keep(self) -> None:
        """Wait to be cancelled, then flush."""
        try:
            await trio.sleep_forever()
        finally:
            # Shielded: the spans of cancelled work are the ones most wanted.
            with trio.move_on_after(CLOSE_SECONDS, shield=True) as patience:
                async with trio.open_nursery() as nursery:
                    for flush, give_up in self._endings:
                        nursery.start_soon(_end, flush, give_up)
            if patience.cancelled_caught:
                logger.warning(
                    "telemetry: the collector had not taken everything after %s s; "
                    "the rest is dropped",
                    CLOSE_SECONDS,
                )


async def _end(flush: Callable[[], object], give_up: Callable[[], object]) -> None:
    try:
        await trio.to_thread.run_sync(_quietly, flush, abandon_on_cancel=True)
    except trio.Cancelled:
        _quietly(give_up)  # Ends its retries, and with them its threads.
        raise


def _quietly(step: Callable[[], object]) -> None:
    try:
        step()
    except Exception as error:
        logger.warning("telemetry did not close cleanly: %s", type(error).__name__)
