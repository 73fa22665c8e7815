"""What a server tells its operators of each call: a log line, metrics and a span."""

import os
import sys
import time
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from notebook_tools.core.arguments import parse
from notebook_tools.core.errors import Refusal
from notebook_tools.core.extras import require
from notebook_tools.core.identity import current_identity
from notebook_tools.core.masking import mask, mask_answer, mask_fields
from notebook_tools.core.results import ToolResult
from notebook_tools.core.secrets import secrets_in
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.server.served_tools import logger
from notebook_tools.tools.tool import Tool, collector_of

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_SERVERS_FAULT = ("EXECUTION_FAILED", "INVALID_RESULT", "MISSING_INJECTED", "TIMEOUT", "BUSY")
"""The failures whose messages are logged. The message of any other failure may quote the arguments."""
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300)


class Metrics:
    """The server's Prometheus metrics."""

    def __init__(self) -> None:
        from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

        self._registry = registry = CollectorRegistry()
        calls = Counter("notebook_tools_calls", "Calls that have ended", ["tool", "outcome"], registry=registry)
        seconds = Histogram(
            "notebook_tools_call_seconds", "The time to an answer", ["tool"], buckets=_BUCKETS, registry=registry
        )
        self.running = Gauge("notebook_tools_calls_running", "Calls that are waited for", registry=registry)
        self.calls, self.seconds = cache(calls.labels), cache(seconds.labels)

    def text(self, hidden: Collection[str]) -> bytes:
        """The metrics in Prometheus's text format, leaving out the tools named in `hidden`."""
        from prometheus_client import generate_latest

        families = list(self._registry.collect())
        for family in families:
            family.samples = [sample for sample in family.samples if sample.labels.get("tool") not in hidden]
        return generate_latest(_FixedCollector(families))


class _FixedCollector:
    def __init__(self, families: list[Any]) -> None:
        self._families = families

    def collect(self) -> list[Any]:
        return self._families


class Monitor:
    """Records one server's calls in logs, metrics and spans.

    Args:
        logs_calls: Write a line of JSON to standard error for each call. Otherwise only advice to the author is logged.
        logs_values: That line also has the arguments and the result, masked.
    """

    def __init__(self, *, logs_calls: bool = False, logs_values: bool = False) -> None:
        self._logs_calls, self._logs_values = logs_calls, logs_values
        self.metrics: Metrics | None = None
        self._tracer: Tracer | None = None
        if "opentelemetry.sdk" in sys.modules:  # without it, nothing would record a span
            self._tracer = require("opentelemetry.trace", "mcp").get_tracer("notebook_tools")

    def begin(self, tool: Tool, trace_headers: Mapping[str, Any]) -> "Span | None":
        """Start the call's span as a child of the client's span. Returns None if spans are not recorded."""
        if self._tracer is None:
            return None
        from opentelemetry import propagate

        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.description": tool.description,
        }
        return self._tracer.start_span(
            f"execute_tool {tool.name}", propagate.extract(trace_headers), attributes=attributes
        )

    def end(self, tool: Tool, arguments: Any, result: ToolResult | None, seconds: float, span: "Span | None") -> None:
        """Record a finished call. `result` is None if the caller cancelled it."""
        outcome = "CANCELLED"
        if result is not None:
            outcome = result.error.code if result.error else "OK"
        if self.metrics is not None:
            self.metrics.calls(tool.name, outcome).inc()
            self.metrics.seconds(tool.name).observe(seconds)
        if span is not None:
            _end_span(span, outcome)
        if self._logs_calls:
            self._log(tool, arguments, result, {"seconds": round(seconds, 6), "outcome": outcome}, span)
        elif result is not None and result.error is not None and result.error.advice:
            logger.warning("%s: %s", tool.name, result.error.advice)

    def _log(
        self, tool: Tool, arguments: Any, result: ToolResult | None, facts: dict[str, Any], span: "Span | None"
    ) -> None:
        entry = tool.entry if isinstance(tool, PublishedTool) else None
        line = {
            "time": datetime.fromtimestamp(time.time(), UTC),
            "tool": tool.name,
            "version": entry and entry.version,
            "caller": current_identity().get("sub"),
            **facts,
        }
        if span is not None:
            line["trace_id"] = f"{span.get_span_context().trace_id:032x}"
        if result is not None and (error := result.error):
            message = error.message.partition("\n")[0] if error.code in _SERVERS_FAULT else ""
            details = {"error": message, "advice": error.advice, "traceback": error.traceback}
            line |= {"notebook": entry and entry.notebook} | {key: text for key, text in details.items() if text}
        if self._logs_values:
            line |= _masked_values(tool, arguments, result)
        sys.stderr.write(to_json(line, inf_nan_mode="null").decode() + "\n")


def _masked_values(tool: Tool, arguments: Any, result: ToolResult | None) -> dict[str, Any]:
    try:
        given = parse(arguments)
    except Refusal:
        return {"arguments": None}
    fields, text = tool.definition.spec.redact_fields, result.text if result else ""
    value = result.value if result and fields and result.value is not None else None
    secrets = [*collector_of(tool).known(), *secrets_in("", [given, value], fields=fields)]
    shown = None if fields and value is None else mask(text, secrets)  # fields cannot be redacted in plain text
    return {"arguments": mask_answer(mask_fields(given, fields), secrets), "result": shown}


def _end_span(span: "Span", outcome: str) -> None:
    from opentelemetry.trace import StatusCode

    if outcome != "OK":
        span.set_attribute("error.type", outcome)
        span.set_status(StatusCode.ERROR)
    span.end()


def export_spans() -> None:
    """Send spans to the collector that OpenTelemetry's own variables name, if they name one."""
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        exporter = require("opentelemetry.exporter.otlp.proto.http.trace_exporter", "otel").OTLPSpanExporter()
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        if not isinstance(trace.get_tracer_provider(), TracerProvider):
            os.environ.setdefault("OTEL_SERVICE_NAME", "notebook-tools")
            trace.set_tracer_provider(provider := TracerProvider())
            provider.add_span_processor(BatchSpanProcessor(exporter))
