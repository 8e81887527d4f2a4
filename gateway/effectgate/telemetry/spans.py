"""The engine's spans. They carry ids and names, never an argument, a reply or an error's text.

An operation stores its proposal's trace context, so its spans join one trace on any replica.
Until `use` is called, a span costs one function call.
"""

from contextlib import AbstractContextManager, nullcontext

from opentelemetry.context import Context
from opentelemetry.trace import Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from effectgate_journal.model.operation import Operation

_NO_SPAN = nullcontext()
_PROPAGATOR = TraceContextTextMapPropagator()
_tracer: Tracer | None = None


def use(tracer: Tracer | None) -> None:
    global _tracer
    _tracer = tracer


def current_trace() -> str | None:
    """The current span, as a W3C `traceparent`."""
    if _tracer is None:
        return None
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier)
    return carrier.get("traceparent")


def span(name: str, operation: Operation | str, **labels: str) -> AbstractContextManager[object]:
    """Start a span in the operation's trace or, given only an id, under the current span."""
    if _tracer is None:
        return _NO_SPAN
    parent = None
    if isinstance(operation, Operation):
        labels["tool"] = operation.tool
        parent = _PROPAGATOR.extract({"traceparent": operation.trace or ""}, Context())
    labels["operation_id"] = operation if isinstance(operation, str) else operation.id
    return _tracer.start_as_current_span(
        f"effectgate.{name}",
        parent,
        attributes={f"effectgate.{key}": value for key, value in labels.items()},
        record_exception=False,
        set_status_on_exception=False,
    )
