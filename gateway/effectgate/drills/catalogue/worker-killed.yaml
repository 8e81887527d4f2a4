description: One of two replicas is killed with a reply in hand, and never comes back.
control: false
replicas: 2
faults:
  - {tool: rotate_certificate, step: apply, fault: kill, at: before_record, restart: false}
steps:
  - {call: rotate_certificate, arguments: {instance: web-1, bundle: renewed}}
safety:
  the bundle is applied once: {effects: {object: bundle_apply}, count: 1}
  the instance is reloaded once: {effects: {object: tls_reload}, count: 1}
progress:
  the other replica takes over: {about: recovery, events: {type: taken_over}}
  it is verified: {operations: {state: outcome_verified}}
