description: Three replicas keep to one pace, before an outage and when its backlog is let out.
about: cost
control: false
agent: careful
replicas: 3
config:
  services: {payments: {pace: {count: 10, per: 1s}, breaker: {pause: 500ms}}}
steps:
  - {call: refund, arguments: {charge: "early_${n}", amount: 100}, times: 18}
  - inject: {name: outage, service: payments, fault: unavailable, times: always}
  - {call: refund, arguments: {charge: "ch_${n}", amount: 100}, times: 42, over: 2s, wait: false}
  - until: {events: {type: outage_began}}
  - {name: recovery, release: outage}
safety:
  # Each bound allows for two requests that were slow on their way to the target.
  together they keep to the pace: {requests: {kind: send}, per: 1s, at_most: 12}
  the target sees no burst when it is back:
    {requests: {kind: send, after: recovery}, per: 500ms, at_most: 7}
progress:
  each refund is made once: {effects: {object: refund}, count: 60}
  all are verified: {operations: {state: outcome_verified}, count: 60}
