# Production is changed only from Monday to Friday, 09:00 to 17:00 in Stockholm.
version: 1
deployment: office-hours

principals:
  - {subject: release-agent, tenant: acme, roles: [agent], token_env: AGENT_TOKEN}
  - {subject: on-call, tenant: acme, roles: [operator], token_env: OPERATOR_TOKEN}

grants:
  - {subjects: [release-agent], tenant: acme, tools: [deploy]}

policy:
  rego: policy

targets:
  releases:
    http:
      url: ${env.RELEASES_URL}
      headers: {Authorization: "Bearer ${env.RELEASES_KEY}"}

tools:
  deploy:
    description: Put a version into an environment.
    input_schema:
      type: object
      required: [environment, version]
      additionalProperties: false
      properties:
        environment: {enum: [staging, production]}
        version: {type: string}
    call:
      target: releases
      method: PUT
      path: /environments/${args.environment}
      json: {version: "${args.version}"}
    validation: none             # left out: this recipe is about who may call
