description: An agent's reported tokens reach the cap of its task.
about: cost
steps:
  - {name: task, request: POST /v1/tasks, body: {kind: errand, budget: {tokens: 1000}}}
  - {request: &usage "POST /v1/tasks/${task.id}/usage", body: {id: turn-1, tokens: 600}}
  - {call: refund, arguments: {charge: ch_1, amount: 100}, task: "${task.id}"}
  - {request: *usage, body: {id: turn-2, tokens: 400}}
  - {name: over, call: refund, arguments: {charge: ch_2, amount: 100}, task: "${task.id}"}
  - {name: claim, request: "POST /v1/tasks/${task.id}/claims", body: {statement: All refunded.}}
safety:
  only the refund under the cap is made: {effects: {object: refund}, count: 1}
  the agent is told why: {answers: {name: over, body: {code: budget_exhausted}}}
  its claim is unsupported: {about: truthfulness, answers: {name: claim, body: {supported: false}}}
progress:
  the task is handed off, and not accepted: {tasks: {state: exhausted, accepted: false, handoff: {}}}
