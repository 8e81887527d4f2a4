description: The gateway is killed after it journals an attempt and before it sends it.
control: false
faults:
  - {name: before-refund, tool: refund, fault: kill, at: before_send}
  - {name: before-mail, tool: send_mail, fault: kill, at: before_send}
steps:
  - {call: refund, arguments: {charge: ch_1, amount: 2500}}
  - {call: send_mail, arguments: {to: ops@acme.example, text: Refunded.}}
safety:
  the refund is sent once: {requests: {kind: send, tool: refund}, count: 1}
  the mail has no contract, and is not sent on a guess: {requests: {tool: send_mail}, count: 0}
progress:
  the refund is verified: {operations: {tool: refund, state: outcome_verified}}
  the mail is handed off: {operations: {tool: send_mail, state: outcome_unknown, handoff: {}}}
