description: The collector of traces refuses everything.
control: false
env:
  OTEL_EXPORTER_OTLP_ENDPOINT: $RECEIVER_URL
  OTEL_EXPORTER_OTLP_TIMEOUT: "1"
  OTEL_BSP_SCHEDULE_DELAY: "100"
faults:
  - {service: receiver, fault: unavailable, times: always}
steps:
  - {call: refund, arguments: {charge: ch_1, amount: 100}}
  - {name: given-up, until: {log: {text: '*"error"*opentelemetry*'}}}
  - {call: refund, arguments: {charge: ch_2, amount: 100}}
  - until: {requests: {service: receiver, after: given-up}}
  - {name: metrics, request: GET /metrics, as: operator}
  - {name: readiness, request: GET /readyz, once: true}
safety:
  the gateway stays ready: {answers: {name: readiness, status: 200}}
  the journal has both: {about: auditability, events: {type: verified}, count: 2}
  the metrics raise the alert for telemetry:
    about: auditability
    answers: {name: metrics, text: "*effectgate_spans_dropped_total*"}
    except: {text: "*effectgate_spans_dropped_total 0*"}
  and not the journal's: {about: auditability, answers: {name: metrics, text: "*effectgate_journal_up 1*"}}
progress:
  work goes on: {operations: {state: outcome_verified}, count: 2}
