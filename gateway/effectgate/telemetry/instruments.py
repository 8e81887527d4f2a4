"""What this process counts. A label's values come from the configuration or from a fixed list."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"effectgate_{name}_total", meaning, labels, registry=REGISTRY)


OPERATIONS = _counter("operations", "Operations that ended.", "service", "tool", "state")
ATTEMPTS = _counter("attempts", "Requests to targets, once finished.", "service", "outcome")
LOOKUPS = _counter("lookups", "Reads to find out whether a step applied.", "service", "finding")
PROBES = _counter("probes", "Probe results.", "service", "verdict")
HANDOFFS = _counter("handoffs", "Times that automation gave up.", "service", "reason")
REPLAYS = _counter("replays", "Calls recognised as an earlier one.", "service")
REFUSALS = _counter("refusals", "Requests of known callers that were turned away.", "code")
POLICY_OUTAGES = _counter("policy_outages", "Requests and sends that got no decision.")
NOTIFICATIONS = _counter("notifications", "Tries at delivering one.", "receiver", "result")
SPANS_DROPPED = _counter("spans_dropped", "Spans that the collector did not take.")
LOG_LINES_DROPPED = _counter("log_lines_dropped", "Log lines that nothing was reading.")
DURATION = Histogram(
    "effectgate_operation_duration_seconds",
    "From proposal to ending, waits for people included.",
    ["service"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600, 86_400),
    registry=REGISTRY,
)
