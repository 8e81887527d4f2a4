description: An operator halts the gateway during a send, while the policy server is down.
about: security
control: false
agent: careful
opa: true
config:
  services: {payments: {max_concurrent: 1}}
faults:
  - {name: slow, tool: refund, fault: timeout_after_success}
steps:
  - {name: running, call: refund, arguments: {charge: ch_1, amount: 100}, wait: false}
  - until: {faults: {times: 1}}
  - {name: queued, call: refund, arguments: {charge: ch_2, amount: 100}, wait: false}
  - until: {operations: {call: queued, state: dispatch_pending}}
  - stop: opa
  - {name: halt, request: POST /v1/halts, as: operator, body: {reason: incident}}
  - release: slow
  - until: {operations: {call: running, state: outcome_verified}}
  - start: opa
  - {name: refused, call: send_mail, arguments: {to: ops@acme.example, text: Hello}}
  - name: held
    until: {operations: {call: queued, reasons: {code: halted}}}
  - {request: "DELETE /v1/halts/${halt.id}", as: operator}
safety:
  the halt needs no policy, and names what is in flight:
    answers: {name: halt, status: 201, body: {in_flight: {tool: refund}}}
  nothing is sent under it: {requests: {kind: send, after: halt}, except: {after: held}, count: 0}
  a new call is refused: {answers: {name: refused, body: {code: halted}}}
progress:
  both refunds are verified in the end: {operations: {state: outcome_verified}, count: 2}
