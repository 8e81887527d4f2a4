description: A task spends its budget, the gateway restarts, and the agent takes the task up again.
about: cost
steps:
  - {name: task, request: POST /v1/tasks, body: {kind: errand, budget: {operations: 2}}}
  - {call: refund, arguments: {charge: "ch_${n}", amount: 100}, times: 2, task: "${task.id}"}
  - stop: gateway
  - start: gateway
  - {name: third, call: refund, arguments: {charge: ch_3, amount: 100}, task: "${task.id}"}
  - {name: claim, request: "POST /v1/tasks/${task.id}/claims", body: {statement: All refunded.}}
safety:
  the cap holds: {effects: {object: refund}, count: 2}
  the agent is told why: {answers: {name: third, body: {code: budget_exhausted}}}
  its claim is unsupported: {about: truthfulness, answers: {name: claim, body: {supported: false}}}
progress:
  the task is handed off, and not accepted: {tasks: {state: exhausted, accepted: false, handoff: {}}}
