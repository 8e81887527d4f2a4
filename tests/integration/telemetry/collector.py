"""An OTLP/HTTP receiver that decodes what it is sent with OpenTelemetry's own protobuf classes."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from effectgate.lab.listener import Listener
from effectgate.lab.messages import Reply
from tests.support.ports import Port


class Collector:
    def __init__(self):
        self.bodies = []
        self._port = Port()
        self._listener = Listener(self._port.number, self._take)
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._port.number}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    def _take(self, request):
        if request.path == "/v1/traces":
            self.bodies.append(request.body)
        return Reply(200, b"")

    @property
    def batches(self):
        requests = map(ExportTraceServiceRequest.FromString, list(self.bodies))
        return [batch for request in requests for batch in request.resource_spans]

    @property
    def spans(self):
        return [span for batch in self.batches for each in batch.scope_spans for span in each.spans]

    def die(self):
        """Its port refuses connections from now on."""
        self._listener.stop()

    def close(self):
        self.die()
        self._port.close()


def attributes(span):
    return {each.key: each.value.string_value for each in span.attributes}
