description: An approval expires while its operation is held back and the gateway restarts.
about: security
control: false
agent: careful
steps:
  - {name: refund, call: refund, arguments: {charge: ch_1, amount: 90000}}
  - {name: halt, request: POST /v1/halts, as: operator, body: {reason: maintenance}}
  - request: &approve POST /v1/operations/${refund.id}/approvals
    as: approver
    body: {manifest_digest: "${refund.manifest_digest}", decision: approve, expires_in: 1s}
  - stop: gateway
  - start: gateway
  - until: {operations: {approvals: {valid: false}}}
  - {name: lifted, request: "DELETE /v1/halts/${halt.id}", as: operator}
  - until: {operations: {state: awaiting_approval}}
  - name: asked-again
    until: {events: {type: waiting, state: awaiting_approval}}
  - request: *approve
    as: approver
    body: {manifest_digest: "${refund.manifest_digest}", decision: approve}
safety:
  nothing is sent on the expired approval:
    requests: {kind: send}
    except: {after: asked-again}
    count: 0
progress:
  a fresh approval lets it go on: {operations: {state: outcome_verified}}
