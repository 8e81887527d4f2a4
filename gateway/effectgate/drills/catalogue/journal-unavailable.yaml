description: The journal's file is taken away between two steps, and put back.
control: false
faults:
  - {name: slow-apply, tool: rotate_certificate, step: apply, fault: timeout_after_success}
steps:
  - {call: rotate_certificate, arguments: {instance: web-1, bundle: renewed}, wait: false}
  - until: {faults: {times: 1}}
  - {name: lost, stop: journal}
  - release: slow-apply
  - name: refused
    request: POST /v1/operations
    body: {tool: refund, arguments: {charge: ch_1, amount: 100}}
    once: true
  - {name: readiness, request: GET /readyz, once: true}
  - {name: metrics, request: GET /metrics, as: operator, once: true}
  - start: journal
safety:
  nothing is sent without it: {requests: {kind: send, after: lost}, except: {after: metrics}, count: 0}
  the refused call never runs: {effects: {object: refund}, count: 0}
  the caller gets an answer: {answers: {name: refused, status: 503, body: {code: journal_unavailable}}}
  the gateway says that it is not ready: {answers: {name: readiness, status: 503}}
  the metrics raise the journal's alert:
    about: auditability
    answers: {name: metrics, text: "*effectgate_journal_up 0*"}
progress:
  the rotation goes on when it is back: {operations: {state: outcome_verified}}
