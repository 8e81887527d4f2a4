x-deploy: &deploy
  tool: deploy
  arguments: {environment: production, version: v2}

cases:
  - {<<: *deploy, name: production needs two, subject: release-agent, expect: allow, approvals: 2}
  - <<: *deploy
    name: staging needs nobody
    subject: release-agent
    arguments: {environment: staging, version: v2}
    expect: allow
  - <<: *deploy
    name: operations may approve
    phase: approve
    subject: ops-deputy
    proposer: release-agent
    expect: allow
    approvals: 2
  - <<: *deploy
    name: other approvers may not
    phase: approve
    subject: sales-lead
    proposer: release-agent
    expect: deny
    reason: only operations
  - <<: *deploy
    name: the proposer is never one of the two
    phase: approve
    subject: ops-lead
    proposer: ops-lead
    expect: deny
    reason: self_approval
