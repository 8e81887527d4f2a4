"""Sends spans to an OpenTelemetry collector, without any text that a caller or a target wrote.

The provider is not made global, so libraries that would trace their own input stay silent. The
web framework's spans keep only the attributes in `_MAY_LEAVE`.
"""

import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass

from fastapi import FastAPI
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.propagate import set_global_textmap
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import SpanContext, Status
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from effectgate.telemetry import spans
from effectgate.telemetry.instruments import SPANS_DROPPED

log = logging.getLogger(__name__)

_MAY_LEAVE = (
    *("effectgate.", "error.type", "http.route"),
    *("http.method", "http.request.method", "http.status_code", "http.response.status_code"),
)
_UNTRACED = r"^\w+://[^/]+/(healthz|readyz|metrics|console)\b"
_LAST_EXPORT_S = 2.0


@dataclass(frozen=True, slots=True)
class Export:
    provider: TracerProvider

    def instrument(self, app: FastAPI) -> None:
        FastAPIInstrumentor.instrument_app(
            app,
            tracer_provider=self.provider,
            excluded_urls=_UNTRACED,
            exclude_spans=["receive", "send"],
        )

    def close(self) -> None:
        """Send the last spans, but do not let a dead collector delay the exit."""
        spans.use(None)
        last_export = threading.Thread(target=self.provider.shutdown, daemon=True)
        last_export.start()
        last_export.join(_LAST_EXPORT_S)


def start_export(deployment: str) -> Export | None:
    """Start exporting. If an `OTEL_*` variable is wrong, log that and run without traces."""
    protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
    protocol = protocol or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol.strip() != "http/protobuf":
        log.error("traces are off: OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf")
        return None
    defaults = Resource.create({"service.name": "effectgate", "effectgate.deployment": deployment})
    try:
        resource = defaults.merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(_Exporter()))
    except (ValueError, OSError):
        log.exception("traces are off: an OTEL_* variable has a value that cannot be used")
        return None
    set_global_textmap(TraceContextTextMapPropagator())  # baggage is never read, so never passed on
    spans.use(provider.get_tracer("effectgate"))
    return Export(provider)


class _Exporter(OTLPSpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export([_stripped(span) for span in spans])
        if result is not SpanExportResult.SUCCESS:
            SPANS_DROPPED.inc(len(spans))
        return result


def _stripped(span: ReadableSpan) -> ReadableSpan:
    """Copy a span without its URL, headers, trace state, events and error text."""
    own, attributes = span.context, span.attributes or {}
    return ReadableSpan(
        name=span.name,
        context=own and SpanContext(own.trace_id, own.span_id, own.is_remote, own.trace_flags),
        parent=span.parent,
        resource=span.resource,
        attributes={key: attributes[key] for key in attributes if key.startswith(_MAY_LEAVE)},
        kind=span.kind,
        status=Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
