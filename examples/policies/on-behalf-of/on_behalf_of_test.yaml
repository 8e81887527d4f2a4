x-refund: &refund
  subject: chat-agent
  tenant: acme
  roles: [agent]
  issuer: https://login.example.com
  tool: refund
  arguments: {customer: cus_1, charge: ch_1, amount: 500}

cases:
  - {<<: *refund, name: its own customer, claims: {on_behalf_of: cus_1}, expect: allow}
  - {<<: *refund, name: another customer, claims: {on_behalf_of: cus_2}, expect: deny}
  - {<<: *refund, name: no claim at all, expect: deny, reason: not issued for this customer}
  - <<: *refund
    name: the right claim from another issuer
    issuer: https://other.example.com
    claims: {on_behalf_of: cus_1}
    expect: deny
