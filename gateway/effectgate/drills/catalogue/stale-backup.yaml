description: The journal is restored from a backup that is older than two effects.
control: false
agent: careful
steps:
  - command: [journal, backup, backup.db]
  - &rotation {call: rotate_certificate, arguments: {instance: web-1, bundle: renewed}, key: k1}
  - &mail {call: send_mail, arguments: {to: ops@acme.example, text: Hello}, key: k2}
  - stop: gateway
  - {name: restored, command: [journal, restore, backup.db]}
  - start: gateway
  - {<<: *rotation, name: quarantined}
  - command: [journal, release, --evidence, The ledgers were compared.]
  - {<<: *rotation, name: rotation-again}
  - {<<: *mail, name: mail-again}
safety:
  the restore succeeds: {answers: {name: restored, status: 0}}
  the journal is quarantined: {answers: {name: quarantined, body: {code: quarantined}}}
  nothing is repeated: {requests: {kind: send, after: restored}, count: 0}
progress:
  the rotation is found by its lookups: {operations: {call: rotation-again, state: outcome_verified}}
  the mail, which has none, waits for a person: {operations: {call: mail-again, state: awaiting_approval}}
