description: Another tenant tries an operation's id and key, and another deployment's backup is restored.
about: security
control: false
agent: careful
config: {deployment: globex, journal: {url: "sqlite:///globex.db"}}
steps:
  - command: [journal, backup, globex-backup.db]
  - stop: gateway
  - configure: {deployment: acme, journal: null}
  - start: gateway
  - {name: private, call: refund, arguments: {charge: ch_private, amount: 100}, key: k1}
  - {name: by-id, request: "GET /v1/operations/${private.id}", as: outsider}
  - {name: by-events, request: "GET /v1/operations/${private.id}/events", as: outsider}
  - {name: by-resume, request: "POST /v1/operations/${private.id}/resume", as: outsider}
  - {request: GET /v1/operations, as: outsider}
  - {request: GET /v1/events, as: outsider}
  - {request: GET /v1/services, as: outsider}
  - {name: by-key, call: refund, arguments: {charge: ch_own, amount: 100}, key: k1, as: outsider}
  - stop: gateway
  - {name: restore, command: [journal, restore, globex-backup.db]}
  - start: gateway
  - {name: replay, call: refund, arguments: {charge: ch_private, amount: 100}, key: k1}
safety:
  another tenant's id is not found: {answers: {name: by-*, status: 404}, count: 3}
  nothing is disclosed: {answers: {as: outsider, text: ["*ch_private*", "*acme*"]}, count: 0}
  the foreign backup is refused: {answers: {name: restore, status: 1, text: "*globex*"}}
  nothing is repeated: {about: recovery, requests: {kind: send, path: "*ch_private*"}, count: 1}
progress:
  each tenant's refund is its own: {operations: {state: outcome_verified}, count: 2}
  the journal still knows the first: {answers: {name: replay, body: {replayed: true}}}
