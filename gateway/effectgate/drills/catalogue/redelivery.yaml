description: A first attempt fails, and the event that asked for it is delivered again.
control: false
faults:
  - {tool: refund, fault: unavailable}
steps:
  - {name: first, call: refund, arguments: &refund {charge: ch_1, amount: 2500}, key: evt_1, wait: false}
  - until: {events: {type: attempt_finished}}
  - {name: second, call: refund, arguments: *refund, key: evt_1}
safety:
  there is one operation: {operations: {}, count: 1}
  there is one refund: {effects: {object: refund}, count: 1}
  the second delivery is told that it is a replay: {answers: {name: second, body: {replayed: true}}}
  both attempts are in the journal: {about: auditability, events: {type: attempt_started}, count: 2}
  so is the reason that the first failed:
    about: auditability
    events: {type: attempt_finished, data: {outcome: unknown, detail: "*503*"}}
progress:
  it is verified: {operations: {call: [first, second], state: outcome_verified}}
