description: The gateway is killed between a handoff and its notification, which then arrives twice.
control: false
config:
  notify:
    pager: {url: "${env.RECEIVER_URL}/pager", secret: ZHJpbGxzLW9ubHktbm90LWEtcmVhbC1zZWNyZXQh}
faults:
  - {name: lost-mail, tool: send_mail, fault: lost_response}
  - {tool: send_mail, fault: kill, at: after_verdict}
  - {name: lost-receipt, service: receiver, fault: lost_response}
steps:
  - {call: send_mail, arguments: {to: ops@acme.example, text: Hello}}
safety:
  every delivery has the first one's id: {effects: {object: delivery, repeat: false}, count: 1}
  there is one operation: {operations: {}, count: 1}
  there is one mail: {effects: {object: mail_sent}, count: 1}
progress:
  it is delivered until it is acknowledged: {effects: {object: delivery}, at_least: 2}
