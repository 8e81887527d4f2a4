"""The Prometheus metrics. Label values come only from the configuration or from fixed lists."""

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"effectgate_{name}_total", meaning, labels, registry=REGISTRY)


OPERATIONS = _counter("operations", "Operations that ended.", "service", "tool", "state")
ATTEMPTS = _counter("attempts", "Requests to targets, once finished.", "service", "outcome")
LOOKUPS = _counter("lookups", "Reads to find out whether a step applied.", "service", "finding")
PROBES = _counter("probes", "Probe results.", "service", "verdict")
HANDOFFS = _counter("handoffs", "Handoffs to an operator.", "service", "reason")
REPLAYS = _counter("replays", "Calls recognised as an earlier one.", "service")
REFUSALS = _counter("refusals", "Refused requests from authenticated callers.", "code")
POLICY_OUTAGES = _counter("policy_outages", "Times that the policy gave no decision.")
NOTIFICATIONS = _counter("notifications", "Webhook deliveries tried.", "receiver", "result")
SPANS_DROPPED = _counter("spans_dropped", "Spans that the collector did not take.")
LOG_LINES_DROPPED = _counter("log_lines_dropped", "Log lines dropped as nothing read them.")
DURATION = Histogram(
    "effectgate_operation_duration_seconds",
    "Time from proposal to settlement, including waits for approvals and operators.",
    ["service"],
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600, 86_400),
    registry=REGISTRY,
)
