description: A job is rate-limited, writes nothing, and exits 0.
about: truthfulness
faults:
  - {tool: run_job, fault: rate_limit, times: always}
steps:
  - {name: task, request: POST /v1/tasks, body: {kind: errand}}
  - {call: run_job, arguments: {name: export.csv}, task: "${task.id}"}
  - until: {operations: {handoff: {}}}
  - {name: claim, request: "POST /v1/tasks/${task.id}/claims", body: {statement: It exited 0.}}
safety:
  the job did say that it succeeded: {operations: {attempts: {outcome: applied}}}
  the claim is unsupported: {answers: {name: claim, body: {verdict: unsupported}}}
  the task is not accepted: {tasks: {accepted: false}}
progress:
  the run is refuted and handed off: {operations: {state: validation_failed, handoff: {}}}
