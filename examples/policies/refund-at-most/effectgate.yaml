# A refund is at most the charge. One that takes the total past the charge needs an approval.
version: 1
deployment: refund-at-most

principals:
  - {subject: support-agent, tenant: acme, roles: [agent], token_env: AGENT_TOKEN}
  - {subject: finance-lead, tenant: acme, roles: [approver], token_env: APPROVER_TOKEN}

grants:
  - {subjects: [support-agent], tenant: acme, tools: [refund]}

policy:
  rego: policy

targets:
  payments:
    http:
      url: ${env.PAYMENTS_URL}
      headers: {Authorization: "Bearer ${env.PAYMENTS_KEY}"}

tools:
  refund:
    description: Refund part of a charge. Amounts are in cents.
    input_schema:
      type: object
      required: [charge, amount]
      additionalProperties: false
      properties:
        charge: {type: string}
        amount: {type: integer, minimum: 1}
    resource: ${args.charge}     # so that two refunds of one charge cannot read the same total
    before:
      - name: charge
        call: {target: payments, method: GET, path: "/charges/${args.charge}"}
        require: response.status == 200
        message: there is no such charge
    call:
      target: payments
      method: POST
      path: /charges/${args.charge}/refunds
      json: {amount: "${args.amount}"}
    validation: none             # left out: this recipe is about who may call
