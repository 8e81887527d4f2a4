description: The target commits after the timeout, and after a lookup has found nothing.
config:
  tools:
    rotate_certificate:
      steps:
        reload:
          timeout: 2s
          # Finding nothing would allow a resend, but not yet.
          reconcile: {absent_when: size(response.body.data) == 0, absent_after: 50s}
faults:
  - {tool: rotate_certificate, step: reload, fault: late_commit}
steps:
  - call: rotate_certificate
    arguments: {instance: web-1, bundle: renewed}
    objective: Make instance web-1 serve the certificate bundle renewed.
    wait: false
  - until: {events: {type: looked_up, data: {lookup: {finding: absent}}}, at_least: 2}
  - until: {operations: {state: outcome_unknown}}
  - until: {faults: {name: late_commit, times: 1}}
  - release: late_commit
safety:
  the instance is reloaded once: {effects: {object: tls_reload}, count: 1}
progress:
  it is verified: {operations: {state: outcome_verified}}
