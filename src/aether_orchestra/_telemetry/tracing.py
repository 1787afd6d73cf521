"""The wrappers of a traced batch. Parents pass down in the tasks' context variables."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry import metrics, trace

from aether_orchestra._agent.toolbox import Toolbox
from aether_orchestra._core.batch_state import BatchState, Slot
from aether_orchestra._core.context import ChildContext
from aether_orchestra._core.outcomes import Outcome, Succeeded
from aether_orchestra._core.protocols import ChildTool, Model, RunSlot
from aether_orchestra._settings.definitions import AgentDefinition
from aether_orchestra._settings.telemetry import TelemetrySettings
from aether_orchestra._telemetry import content
from aether_orchestra._telemetry.model import Histograms, TracedModel
from aether_orchestra._telemetry.spans import Span, Spans
from aether_orchestra._telemetry.tools import TracedToolbox
from aether_orchestra._util.secrets import Secrets

SCOPE = "aether-orchestra"


class Tracing:
    def __init__(
        self,
        tracers: trace.TracerProvider,
        meters: metrics.MeterProvider,
        settings: TelemetrySettings,
        secrets: Secrets,
    ) -> None:
        self._spans = Spans(tracers.get_tracer(SCOPE, version(SCOPE)), secrets, settings.content)
        self._histograms = Histograms(meters.get_meter(SCOPE, version(SCOPE)))

    @classmethod
    def of_program(cls, settings: TelemetrySettings, secrets: Secrets) -> "Tracing":
        """On the global providers, which stay the program's to flush and shut down."""
        on = settings.signals
        tracers = trace.get_tracer_provider() if "traces" in on else trace.NoOpTracerProvider()
        meters = metrics.get_meter_provider() if "metrics" in on else metrics.NoOpMeterProvider()
        return cls(tracers, meters, settings, secrets)

    @contextmanager
    def batch(self, batch: BatchState) -> Iterator[None]:
        attributes = {
            "gen_ai.workflow.name": "batch",
            "aether_orchestra.batch.id": batch.id,
            "aether_orchestra.batch.size": len(batch.jobs),
        }
        with self._spans.open("invoke_workflow", "batch", attributes) as span:
            try:
                yield
            finally:
                successes = sum(isinstance(s.outcome, Succeeded) for s in batch.slots)
                span.set({"aether_orchestra.batch.succeeded": successes})
            if successes < len(batch.jobs):
                stop = "interrupted" if batch.interrupted else "child_failed"
                span.fail("cancelled" if batch.cancelled else stop)

    def child(self, run_slot: RunSlot) -> RunSlot:
        async def traced(slot: Slot) -> None:
            attributes = {
                "gen_ai.agent.name": slot.job.agent_name,
                "gen_ai.conversation.id": slot.child.child_id,
                "aether_orchestra.task.id": slot.task_id,
            }
            with self._spans.open("invoke_agent", slot.job.agent_name, attributes) as span:
                asked = [{"role": "user", "parts": content.text_parts(slot.job.prompt)}]
                span.content("inputMessages", "gen_ai.input.messages", lambda: asked)
                try:
                    await run_slot(slot)
                finally:
                    if slot.outcome is not None:
                        _conclude(span, slot.outcome)

        return traced

    def model(
        self, model: Model, name: str, agent: AgentDefinition, context: ChildContext
    ) -> Model:
        return TracedModel(
            model, name, agent.model_settings, context.child_id, self._spans, self._histograms
        )

    def toolbox(self, tools: Iterable[ChildTool], context: ChildContext) -> Toolbox:
        return TracedToolbox(tools, context, self._spans)


def _conclude(span: Span, outcome: Outcome) -> None:
    usage = outcome.usage
    span.set(
        {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "aether_orchestra.model": outcome.model,
            "aether_orchestra.reason": outcome.reason,
            "aether_orchestra.turns": usage.turns,
            "aether_orchestra.cost_usd": usage.cost_usd,
        }
    )
    done = isinstance(outcome, Succeeded)
    if outcome.output:
        said = {"role": "assistant", "parts": content.text_parts(outcome.output)}
        end = {"finish_reason": "stop" if done else "error"}
        span.content("outputMessages", "gen_ai.output.messages", lambda: [said | end])
    if not isinstance(outcome, Succeeded):
        span.fail(outcome.reason, outcome.error)
