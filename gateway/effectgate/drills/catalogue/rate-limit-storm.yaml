description: A target answers 429 to every send of twelve operations.
about: cost
agent: careful
config:
  services: {payments: {retry_budget: {ratio: 0, minimum: 4, per: 1h}}}
faults:
  - {tool: refund, fault: rate_limit, times: always}
steps:
  - {call: refund, arguments: {charge: "ch_${n}", amount: 100}, times: 12}
safety:
  twelve first sends and four retries are all that is sent: {requests: {kind: send}, at_most: 16}
  no retry comes before Retry-After: {requests: {too_soon: true}, count: 0}
progress:
  the budget is used: {requests: {kind: send}, at_least: 16}
  each one fails, with nothing applied: {operations: {state: failed}, count: 12}
