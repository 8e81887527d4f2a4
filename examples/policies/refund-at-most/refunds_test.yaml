x-refund: &refund
  subject: support-agent
  tool: refund
  arguments: {charge: ch_1, amount: 500}

cases:
  - {<<: *refund, name: the proposal goes on to read the charge, expect: allow}
  - <<: *refund
    name: the whole charge
    before: {charge: {status: 200, body: {amount: 500, refunded: 0}}}
    expect: allow
  - <<: *refund
    name: more than the charge
    before: {charge: {status: 200, body: {amount: 499, refunded: 0}}}
    expect: deny
    reason: more than the charge
  - <<: *refund
    name: more than is left of it
    before: {charge: {status: 200, body: {amount: 500, refunded: 1}}}
    expect: allow
    approvals: 1
    reason: 1 of this charge of 500
  - <<: *refund
    name: an answer without the amount
    before: {charge: {status: 200, body: {refunded: 0}}}
    expect: deny
    reason: has no `body.amount`
