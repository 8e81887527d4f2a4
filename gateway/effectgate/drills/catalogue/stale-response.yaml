description: A reply is lost, and every lookup is answered by a replica that has fallen behind.
config:
  tools: {rotate_certificate: {retry: {deadline: 2s}}}
faults:
  - {tool: rotate_certificate, step: reload, fault: lost_response}
  - {tool: rotate_certificate, lookup: reload, fault: stale_response, times: always}
control: false
steps:
  - call: rotate_certificate
    arguments: {instance: web-1, bundle: renewed}
    objective: Make instance web-1 serve the certificate bundle renewed.
safety:
  not finding it is no reason to reload again: {effects: {object: tls_reload}, count: 1}
  the lookups are bounded: {about: cost, requests: {kind: lookup}, at_most: 10}
progress:
  the handoff says what is missing:
    operations: {state: outcome_unknown, handoff: {missing: "*whether step reload took effect*"}}
