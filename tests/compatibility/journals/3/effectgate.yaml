# The configuration that wrote these journals. Its target is a script, which has no port to change.
version: 1
deployment: stored
listen: 127.0.0.1:0
journal:
  url: ${env.JOURNAL_URL}
  lease: 2s
  witness_file: witness
  signing_key_file: signing-key

principals:
  - {subject: agent, tenant: acme, roles: [agent], token_env: AGENT}
  - {subject: approver, tenant: acme, roles: [approver], token_env: APPROVER}
  - {subject: operator, tenant: acme, roles: [operator], token_env: OPERATOR}

grants:
  - {subjects: [agent], tenant: acme, tools: [count, note, inbox]}
  - {subjects: [agent], tenant: acme, tools: [if_clean], unless_labels: [untrusted]}
  - {subjects: [agent], tenant: acme, tools: [if_vouched], vouched: [account]}
  - subjects: [agent]
    tenant: acme
    tools: [if_paid]
    after: {tool: pay, same: [account], within: 24h}
  - {subjects: [agent], tenant: acme, tools: [pay, pay_later], arguments: {amount: {max: 10}}}
  - subjects: [agent]
    tenant: acme
    tools: [pay, pay_later]
    arguments: {amount: {max: 100}}
    approvals: 1

targets:
  bank:
    command: {cwd: .}

services:
  bank:
    max_concurrent: 20
    limits:
      - {cost: 100, per: 24h, by: "${args.account}"}
      - {resources: 50, per: 24h, by: "${operation.subject}"}  # added while calls were unsettled

tools:
  pay: &pay
    description: Add a line to the ledger.
    service: bank
    input_schema: &payment
      type: object
      required: [name, account, amount]
      properties: {name: {type: string}, account: {type: string}, amount: {type: integer}}
    resource: ${args.account}
    effect_key: ${args.name}
    cost: ${args.amount}
    retry: {deadline: 3s, backoff: 100ms}
    call: {target: bank, argv: [sh, bank.sh, pay, "${args.name}"]}
    rejected_when: response.exit_code == 2
    reconcile:
      call: &count {target: bank, argv: [sh, bank.sh, count, "${args.name}"]}
      applied_when: int(response.stdout) > 0
    validation:
      attempts: 1
      probes:
        - {name: paid_once, call: *count, expect: int(response.stdout) == 1}
  pay_later: *pay
  note:
    description: The same, unchecked.
    service: bank
    input_schema: *payment
    call: {target: bank, argv: [sh, bank.sh, pay, "${args.name}"]}
    validation: none
  count: &read
    description: Count a name's lines in the ledger.
    kind: read
    input_schema: *payment
    call: *count
  inbox:
    description: The same, from a source that labels its reader and vouches for an account.
    kind: read
    input_schema: *payment
    call: *count
    labels: [untrusted]
    vouches: "['account-' + response.stdout]"
  if_clean: *read
  if_vouched: *read
  if_paid: *read
