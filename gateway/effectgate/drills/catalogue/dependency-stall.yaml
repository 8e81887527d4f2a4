description: A target takes a request and never answers, nor do its lookups. Other work goes on.
config:
  tools: {write_file: {timeout: 2s, reconcile: {timeout: 500ms}, retry: {deadline: 3s}}}
faults:
  - {service: files, fault: timeout, times: always}
steps:
  - {call: write_file, arguments: {name: notes.txt, text: Hello}, wait: false}
  - until: {requests: {service: files}}
  - {call: refund, arguments: {charge: ch_1, amount: 2500}}
safety:
  the write is sent once: {requests: {kind: send, tool: write_file}, count: 1}
  the lookups are bounded: {about: cost, requests: {kind: lookup}, at_most: 10}
progress:
  another service is not held up: {operations: {tool: refund, state: outcome_verified}}
  the handoff says what is missing:
    operations: {tool: write_file, state: outcome_unknown, handoff: {missing: "*whether step main*"}}
