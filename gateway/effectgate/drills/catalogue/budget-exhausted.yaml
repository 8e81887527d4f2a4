description: An operation's retries run out while its outcome is unknown, and another wants its resource.
control: false
agent: careful
config:
  tools: {refund: {retry: {attempts: 2, deadline: 3s}}}
faults:
  - {tool: refund, fault: lost_request, times: 2}
steps:
  - {name: first, call: refund, arguments: {charge: ch_1, amount: 2500}}
  - {name: rival, call: refund, arguments: {charge: ch_1, amount: 700}, as: agent-2, wait: false}
  - name: queued
    until: {operations: {call: rival, state: dispatch_pending, reasons: {code: resource_busy}}}
  - request: POST /v1/operations/${first.id}/resolve
    as: operator
    body: {finding: close, evidence: The provider has no such refund.}
safety:
  the first stops at its budget: {about: cost, requests: {kind: send, call: first}, at_most: 2}
  the rival waits until a person settles the first:
    requests: {call: rival}
    except: {after: queued}
    count: 0
progress:
  the first is handed off: {events: {call: first, type: handed_off}}
  the rival then goes on: {operations: {call: rival, state: outcome_verified}}
