x-deploy: &deploy
  subject: release-agent
  tool: deploy
  arguments: {environment: production, version: v2}

# Stockholm is on summer time, UTC+2, from 28 March to 31 October 2027. Otherwise it is on UTC+1.
cases:
  - {<<: *deploy, name: winter before opening, at: "2027-03-26T07:59:59Z", expect: deny}
  - {<<: *deploy, name: winter at opening, at: "2027-03-26T08:00:00Z", expect: allow}
  - {<<: *deploy, name: winter before closing, at: "2027-03-26T15:59:59.999Z", expect: allow}
  - {<<: *deploy, name: winter at closing, at: "2027-03-26T16:00:00Z", expect: deny}
  - {<<: *deploy, name: the Sunday of the change, at: "2027-03-28T10:00:00Z", expect: deny}
  - {<<: *deploy, name: summer before opening, at: "2027-03-29T06:59:59Z", expect: deny}
  - {<<: *deploy, name: summer at opening, at: "2027-03-29T07:00:00Z", expect: allow}
  - {<<: *deploy, name: summer before closing, at: "2027-10-29T14:59:59Z", expect: allow}
  - {<<: *deploy, name: summer at closing, at: "2027-10-29T15:00:00Z", expect: deny}
  - {<<: *deploy, name: winter again before opening, at: "2027-11-01T07:00:00Z", expect: deny}
  - {<<: *deploy, name: winter again at opening, at: "2027-11-01T08:00:00Z", expect: allow}
  - <<: *deploy
    name: a call queued earlier is not sent after closing
    phase: dispatch
    at: "2027-03-26T16:00:00Z"
    expect: deny
    reason: Stockholm time
  - <<: *deploy
    name: staging stays open
    arguments: {environment: staging, version: v2}
    at: "2027-03-28T10:00:00Z"
    expect: allow
