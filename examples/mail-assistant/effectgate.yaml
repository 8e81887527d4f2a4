version: 1
deployment: mail-assistant

principals:
  - {subject: assistant, tenant: acme, roles: [agent], token_env: AGENT_TOKEN}
  - {subject: mail-app, tenant: acme, roles: [operator], token_env: OPERATOR_TOKEN}
  - {subject: ann, tenant: acme, roles: [approver], token_env: APPROVER_TOKEN}

grants:                          # the match that needs the fewest approvals applies
  - {subjects: [assistant], tenant: acme, tools: [read_inbox, contacts]}
  - &mail {name: approved, subjects: [assistant], tenant: acme, tools: [send_mail], approvals: 1}
  - {<<: *mail, name: nothing read yet, approvals: 0, unless_labels: [untrusted]}
  - {<<: *mail, name: known recipients, approvals: 0, vouched: ["to.*", "cc.*"]}

targets:
  mailbox:
    file: {root: mailbox}
  mail:
    smtp: {host: 127.0.0.1, port: "${env.SMTP_PORT}"}

tools:
  read_inbox:
    description: Read the user's new mail.
    kind: read
    labels: [untrusted]          # anyone can write to an inbox
    call: {target: mailbox, path: inbox.txt}
    result: response.text

  contacts:
    description: List the addresses in the user's contacts.
    kind: read
    call: {target: mailbox, path: contacts.txt}
    result: &addresses response.text.trim().split('\n')
    vouches: *addresses          # only the user writes this file

  send_mail:
    description: Send a message as the user.
    input_schema:
      type: object
      required: [to, subject, text]
      additionalProperties: false   # so there is no recipient that the grant does not check
      properties:
        to: &recipients {type: array, items: {type: string, format: email}, minItems: 1}
        cc: *recipients
        subject: {type: string}
        text: {type: string}
    call:
      target: mail
      from: Ann <ann@example.com>
      to: ${args.to}
      cc: ${args.?cc}
      subject: ${args.subject}
      text: ${args.text}
    validation: none             # SMTP offers nothing to read back
