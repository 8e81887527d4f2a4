# Uses every key that reaches a plan. Some of its own names are also names of a plan's keys.
targets:
  api:
    account: live
    rejected_when: response.status == 409
    http: {url: "http://127.0.0.1:1/v1"}
  retry:
    on_error: close
    http: {url: "http://127.0.0.1:2"}
  server:
    mcp: {url: "http://127.0.0.1:3/mcp"}
services:
  shop: {}
tools:
  least:
    call: {target: api, method: POST, path: /things}
    validation: none
  look:
    kind: read
    call: {target: retry, path: "/things/${args.id}"}
    result: response.body.items
  hinted:
    kind: hinted_read
    call: {target: server}
  most:
    service: shop
    input_schema:
      title: An order
      type: object
      properties:
        id: {type: string, description: Its id.}
        description: {const: {title: kept}}
        amount: {$ref: "#/$defs/title"}
        region: {enum: [retry, attempts]}
      $defs:
        title: {type: number, maximum: 100.0, examples: [1]}
    resource: orders/${ args.id }
    effect_key: ${args.id}${args.region}
    cost: ${args.amount * 2.0}
    retry: {attempts: 5, backoff: 1s, max_backoff: 9s, deadline: 1h}
    before:
      - name: order
        call: {target: api, path: "/orders/${args.id}"}
        timeout: 2s
        statuses: [410, 200]
        require: response.status==200 // it is still there
    steps:
      - name: reserve
        call:
          target: {by: "${ args.region }", one_of: {retry: retry, attempts: api}}
          method: PUT
          path: /stock/${args.id}
          headers: {Idempotency-Key: "${step.key}"}
          json: {timeout_ms: 5, retry: {attempts: 1, format: null}, result: "a  b", by: [1.0, true]}
        timeout: 3s
        applied_when: response.body.ok
        result: response.body.id
        resend: {within: 1h}
        reconcile:
          call: {target: api, path: "/stock/${args.id}"}
          applied_when: response.status == 200
          result: response.body.id
          absent_when: response.status == 404
          absent_after: 5m
      - name: ship
        call: {target: api, method: POST, path: "/ship/${steps.reserve.result}"}
        rejected_when: response.status == 422
        resend: always
    validation:
      within: 1m
      interval: 2s
      attempts: 7
      hold_for: 3s
      probes:
        - name: shipped
          call: {target: retry, path: "/ship/${steps.reserve.result}"}
          expect: response.body.etag != before.order.headers.etag
          fail_when: response.status == 404
          scope: service
task_kinds:
  empty: {}
  review:
    input_schema: {type: object, properties: {files: {type: array}}}
    before:
      - {name: head, call: {target: api, path: /head}}
    validation:
      probes:
        - name: each
          for_each: ${args.files}
          call: {target: api, path: "/files/${item}"}
          expect: response.body != before.head.body
