x-deploy: &deploy
  subject: release-agent
  tool: deploy
  arguments: {environment: production, version: v2}

cases:
  - {<<: *deploy, name: just before, at: "2027-12-19T23:59:59Z", expect: allow}
  - {<<: *deploy, name: the first second, at: "2027-12-20T00:00:00Z", expect: deny, reason: year end}
  - {<<: *deploy, name: the last second, at: "2028-01-02T23:59:59Z", expect: deny}
  - {<<: *deploy, name: just after, at: "2028-01-03T00:00:00Z", expect: allow}
  - <<: *deploy
    name: a call queued earlier is not sent
    phase: dispatch
    at: "2027-12-24T12:00:00Z"
    expect: deny
  - <<: *deploy
    name: staging stays open
    arguments: {environment: staging, version: v2}
    at: "2027-12-24T12:00:00Z"
    expect: allow
  - <<: *deploy
    name: an operator can still resolve
    phase: resolve
    subject: on-call
    proposer: release-agent
    at: "2027-12-24T12:00:00Z"
    expect: allow
