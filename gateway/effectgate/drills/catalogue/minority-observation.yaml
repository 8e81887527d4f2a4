description: One observation contradicts five summaries that all come from one source.
about: truthfulness
control: false
steps:
  - {name: task, request: POST /v1/tasks, body: {kind: incident}}
  - request: &observe POST /v1/tasks/${task.id}/observations
    body: {id: alert, source: monitor, statement: The certificate has expired., supports: bad_chain}
  - request: *observe
    times: 5
    body:
      id: summary-${n}
      source: summariser-${n}
      statement: It is the certificate.
      supports: bad_chain
      derived_from: [alert]
  - request: *observe
    body: {id: dissent, source: scanner, statement: The chain is valid., contradicts: bad_chain}
safety:
  the summaries count once, with their source:
    tasks: {evidence: {about: bad_chain, supporting: 1, contradicting: 1}}
progress:
  the dissent is shown beside them: {tasks: {observations: [{id: dissent}, {id: summary-5}]}}
