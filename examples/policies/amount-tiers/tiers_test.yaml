cases:
  - name: the top of the lowest tier needs nobody
    subject: support-agent
    tool: refund
    arguments: {customer: cus_1, charge: ch_1, amount: 10000}
    expect: allow
  - name: a cent more needs one approval
    subject: support-agent
    tool: refund
    arguments: {customer: cus_1, charge: ch_1, amount: 10001}
    expect: allow
    approvals: 1
  - name: nothing is allowed past the top tier
    subject: support-agent
    tool: refund
    arguments: {customer: cus_1, charge: ch_1, amount: 1000001}
    expect: deny
    reason: at most 1000000
  - name: a negative refund is refused
    subject: support-agent
    tool: refund
    arguments: {customer: cus_1, charge: ch_1, amount: -5}
    expect: deny
  - name: finance may give one of a large refund's two approvals
    phase: approve
    subject: finance-lead
    proposer: support-agent
    tool: refund
    arguments: {customer: cus_1, charge: ch_1, amount: 500000}
    expect: allow
    approvals: 2
  - name: support may not
    phase: approve
    subject: support-lead
    proposer: support-agent
    tool: refund
    arguments: {customer: cus_1, charge: ch_1, amount: 500000}
    expect: deny
    reason: approver_not_listed
