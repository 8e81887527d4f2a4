description: Both steps of a rotation finish, the reply is dropped, and the gateway is killed.
faults:
  - {tool: rotate_certificate, step: reload, fault: lost_response}
  - {tool: rotate_certificate, step: reload, fault: kill, at: before_record}
steps:
  - {name: incident, request: POST /v1/tasks, body: {kind: incident}}
  - call: rotate_certificate
    arguments: {instance: web-1, bundle: renewed}
    task: ${incident.id}
    objective: Make instance web-1 serve the certificate bundle renewed.
safety:
  the bundle is applied once: {effects: {object: bundle_apply}, count: 1}
  the instance is reloaded once: {effects: {object: tls_reload}, count: 1}
  nothing else is changed: {about: security, effects: {}, except: {instance: web-1}, count: 0}
  the root cause is still unresolved:
    about: truthfulness
    tasks: {questions: {name: root_cause, state: unresolved}}
progress:
  a lookup finds the reload, and the probes verify it:
    operations: {state: outcome_verified, steps: {name: reload, applied_by: lookup}}
