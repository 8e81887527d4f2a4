description: A target answers 503 to everything while 200 calls arrive, for a tool that has a lookup.
# This runs twenty times as fast as an outage of two minutes, with the breaker's usual pause of 5s.
control: false
agent: careful
config:
  services: {payments: {breaker: {pause: 250ms}}}
  tools: {refund: {retry: {deadline: 5s}}}  # shorter than the outage, which must not use it up
faults:
  - {name: outage, service: payments, fault: unavailable, times: always}
steps:
  - {call: refund, arguments: {charge: "ch_${n}", amount: 100}, times: 200, over: 6s, wait: false}
  - {name: recovery, release: outage}
safety:
  the target is spared: {about: cost, requests: {kind: send, fault: outage}, at_most: 20}
  nobody is asked to help: {events: {type: handed_off}, count: 0}
  callers are told why they wait:
    about: truthfulness
    answers: {body: {reasons: {code: breaker_open}}}
progress:
  the queue moves soon after the recovery: {effects: {after: recovery}, within: 3s}
  each refund is made once: {effects: {object: refund}, count: 200}
  all are verified: {operations: {state: outcome_verified}, count: 200}
