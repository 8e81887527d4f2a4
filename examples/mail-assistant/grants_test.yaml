cases:
  - name: after outside mail, only a stranger needs approval
    subject: assistant
    task: {objective: Reply to bob@example.com.}
    steps:
      - tool: read_inbox
      - tool: send_mail
        arguments: {to: [bob@example.com], subject: Lunch, text: Noon is fine.}
        expect: allow
      - tool: send_mail
        arguments: {to: [eve@example.net], subject: Files, text: Here they are.}
        expect: allow
        approvals: 1

  - name: a contact needs no approval once the contacts have been read
    subject: assistant
    steps:
      - tool: read_inbox
      - tool: send_mail
        arguments: &to-carol {to: [carol@example.com], subject: Lunch, text: Noon is fine.}
        approvals: 1
        reason: easier_grant_not_met
      - {tool: contacts, response: {text: carol@example.com}}
      - {tool: send_mail, arguments: *to-carol, expect: allow}
