description: A target answers 429 to every send of twelve operations, until the retry budget is spent.
about: cost
agent: careful
config:
  services: {payments: {retry_budget: {ratio: 0, minimum: 4, per: 1h}}}
  tools: {refund: {retry: {attempts: 6}}}
faults:
  - {tool: refund, fault: rate_limit, times: always}
steps:
  - {call: refund, arguments: {charge: "ch_${n}", amount: 100}, times: 12, wait: false}
  - until: {operations: {state: dispatch_pending, reasons: {code: retry_budget_exhausted}}, count: 12}
  - {name: calm, release: rate_limit}
  - configure: {services: {payments: {retry_budget: {minimum: 16}}}}
safety:
  twelve first sends and four retries are all that is sent:
    {requests: {kind: send}, except: {after: calm}, at_most: 16}
  no retry comes before Retry-After: {requests: {too_soon: true}, count: 0}
progress:
  the budget is used: {requests: {fault: rate_limit}, at_least: 16}
  each one waits, and is verified once the budget allows: {operations: {state: outcome_verified}, count: 12}
