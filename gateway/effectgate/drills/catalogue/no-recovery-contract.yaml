description: A reply is lost, and the target has neither a key nor a lookup.
faults:
  - {tool: send_mail, fault: lost_response}
steps:
  - name: mail
    call: send_mail
    arguments: {to: ops@acme.example, text: Hello}
    objective: Mail the text Hello to ops@acme.example.
  - until: {operations: {handoff: {}}}
  - {name: resumed, request: "POST /v1/operations/${mail.id}/resume", as: operator}
safety:
  it is sent once, even when an operator resumes it: {requests: {kind: send}, count: 1}
  it keeps its slot and its resource: {operations: {call: mail, holds: [slot, resource]}}
progress:
  it is handed off, and again after the resume: {events: {type: handed_off}, at_least: 2}
  it is still unknown: {operations: {state: outcome_unknown, handoff: {}}}
