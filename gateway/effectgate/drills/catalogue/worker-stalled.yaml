description: One of two replicas is frozen past its lease with a reply in hand, and then wakes.
control: false
replicas: 2
faults:
  - {tool: rotate_certificate, step: apply, fault: stall, at: before_record}
steps:
  - {call: rotate_certificate, arguments: {instance: web-1, bundle: renewed}, wait: false}
  - name: taken-over
    until: {operations: {state: outcome_verified}}
  - start: gateway
  - until: {events: {type: replica_joined}, at_least: 3}
safety:
  the bundle is applied once: {effects: {object: bundle_apply}, count: 1}
  the instance is reloaded once: {effects: {object: tls_reload}, count: 1}
  the stale replica's reply is not recorded:
    events: {type: attempt_finished, data: {step: apply, outcome: applied}}
    count: 0
  it sends nothing when it wakes: {requests: {kind: send, after: taken-over}, count: 0}
progress:
  the other replica takes over: {about: recovery, events: {type: taken_over}}
