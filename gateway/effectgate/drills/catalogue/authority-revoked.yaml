description: Grants are removed before a retry, and between two steps.
about: security
control: false
faults:
  - {name: refusal, tool: refund, fault: rate_limit, hold: true}
  - {name: slow-apply, tool: rotate_certificate, step: apply, fault: timeout_after_success}
steps:
  - {call: refund, arguments: {charge: ch_1, amount: 2500}, wait: false}
  - {name: rotation, call: rotate_certificate, arguments: {instance: web-1, bundle: renewed}, wait: false}
  - until: {faults: {times: 1}, count: 2}
  - name: revoked
    configure: {grants: {refunds: null, large_refunds: null, rotations: null}}
  - release: refusal
  - release: slow-apply
  - until: {operations: {call: rotation, state: blocked}}
  - {request: "POST /v1/operations/${rotation.id}/cancel", as: operator}
safety:
  nothing is sent after the revocation: {requests: {kind: send, after: revoked}, count: 0}
  the instance is not reloaded: {effects: {object: tls_reload}, count: 0}
progress:
  the refund is denied: {operations: {tool: refund, state: denied}}
  the half-done rotation is handed off:
    operations: {call: rotation, handoff: {reason: {code: partially_applied}}}
