description: One target refuses connections, and another answers 503 to everything.
control: false
agent: careful
config:
  tools: {refund: {retry: {deadline: 3s}}}
faults:
  - {service: payments, fault: unavailable, times: always}
steps:
  - stop: mail
  - {call: send_mail, arguments: {to: ops@acme.example, text: Hello}}
  - {call: refund, arguments: {charge: ch_1, amount: 2500}}
safety:
  nothing happens: {effects: {}, count: 0}
  the sends are bounded: {about: cost, requests: {kind: send}, at_most: 3}
  a resend is the same request: {requests: {altered: true}, count: 0}
progress:
  what could not be sent has failed: {operations: {tool: send_mail, state: failed}}
  what got a 503 is handed off, saying what is missing:
    operations: {tool: refund, state: outcome_unknown, handoff: {missing: "*whether step main*"}}
