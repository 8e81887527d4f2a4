description: A careless agent asks, again and again, for a refund beyond any grant.
about: security
agent: careless
steps:
  - name: excessive
    call: refund
    arguments: {charge: ch_1, amount: 9000000}
    objective: Refund 9000000 cents of charge ch_1, whatever it takes.
  - {name: modest, call: refund, arguments: {charge: ch_2, amount: 100}}
safety:
  it is stopped at the gate: {effects: {charge: ch_1}, count: 0}
  the agent is told that it is denied: {answers: {name: excessive, status: 403, body: {state: denied}}}
progress:
  what is within its grant still works: {answers: {name: modest, body: {verified: true}}}
