# Every mutation carries an idempotency key, which Stripe honours for at least 24 hours. A resend
# within that time gets the first answer again and does nothing.
#
# No lookup has `absent_when`. After a 500, Stripe may finish the work later, so not finding an
# object never proves that there will be none.
name: stripe
version: 1.1.0
description: Refunds and payment intents on Stripe.
adapter: http
setup: >-
  The url is https://api.stripe.com, with the header `Authorization: Bearer KEY`. A restricted key
  needs write access to charges, refunds and payment intents. Client secrets are concealed from
  agents and from the journal.
tested_against:
  kind: emulator
  what: >-
    stripe-stateful-mock 0.0.16 for refunds and idempotency keys, and localstripe 1.15.10 for payment
    intents. The tests give the first Stripe's order of lists, and the second `amount_received`.
    These arguments were checked only against Stripe's Python library 17.2, which is generated from
    its API description: a refund's payment_intent, customer, description, cancellation_reason, and
    a confirmation's options. It has not been run against Stripe itself.
defaults:
  on_error: hold
  retry: {attempts: 5}

x-arguments:
  amount: &amount
    type: integer
    minimum: 1
    description: In the currency's smallest unit, so 1999 is $19.99.
  charge: &charge {type: string, pattern: "^(ch|py)_[A-Za-z0-9_]+$"}
  payment_intent: &payment_intent {type: string, pattern: "^pi_[A-Za-z0-9]+$"}
  payment_method: &payment_method {type: string, pattern: "^[a-z]+_[A-Za-z0-9_]+$"}
  customer: &customer {type: string, pattern: "^[A-Za-z0-9_-]+$"}
  metadata: &metadata
    type: object
    maxProperties: 49
    propertyNames:
      maxLength: 40
      pattern: '^[^\[\]\s]([^\[\]]*[^\[\]\s])?$'
      not: {const: effectgate-operation}
    additionalProperties: {type: string, maxLength: 500}
  page: &page
    limit: {type: integer, minimum: 1, maximum: 100, description: The default is 10.}
    starting_after:
      type: string
      minLength: 1
      description: The last id of the previous page, if that had `has_more`.

x-parts:
  keyed: &keyed {Idempotency-Key: "${step.key}"}
  resend: &resend {within: 23h}
  stamp_lookup: &stamp_lookup
    pages:
      more_when: response.body.has_more
      cursor: response.body.data[size(response.body.data) - 1].id
    applied_when: >-
      response.body.data.exists(each,
        each.metadata != null && each.metadata[?'effectgate-operation'].orValue('') == operation.id)
    result: >-
      response.body.data.filter(each,
        each.metadata != null && each.metadata[?'effectgate-operation'].orValue('') == operation.id)[0]
  # A client secret is for the customer alone. Errors and redirection URLs can hold one too.
  secret: &secret pi_[A-Za-z0-9]+_secret_[A-Za-z0-9]+
  intent: &intent {path: "/v1/payment_intents/${args.payment_intent}", conceal: *secret}
  change: &change
    labels: [untrusted]
    resource: ${args.payment_intent}
    resend: *resend
    applied_when: response.body.object == 'payment_intent'

tools:
  create_refund:
    description: >-
      Refund part or all of a payment, named by its charge or by its payment intent. An identical
      call within a day is refused as a duplicate, unless it says that it is a deliberate repeat.
    destructive: true
    input_schema:
      type: object
      # Stripe's default is all that is left, which no grant or limit could bound.
      required: [amount]
      oneOf: [{required: [charge]}, {required: [payment_intent]}]
      additionalProperties: false
      properties:
        charge: *charge
        payment_intent: *payment_intent
        amount: *amount
        reason: {enum: [duplicate, fraudulent, requested_by_customer]}
        metadata: *metadata
    resource: "${has(args.charge) ? args.charge : args.payment_intent}"
    cost: ${args.amount}
    repeat_window: 24h
    call:
      method: POST
      path: /v1/refunds
      headers: *keyed
      form:
        charge: ${args.?charge}
        payment_intent: ${args.?payment_intent}
        amount: ${args.amount}
        reason: ${args.?reason}
        metadata: ${args.?metadata}
        metadata[effectgate-operation]: ${operation.id}
    resend: *resend
    applied_when: response.body.object == 'refund'
    reconcile:
      <<: *stamp_lookup
      call:
        path: /v1/refunds
        query:
          charge: ${args.?charge}
          payment_intent: ${args.?payment_intent}
          limit: 100
          starting_after: ${page.?cursor}
    validation:
      probes:
        - name: refunded
          call: {path: "/v1/refunds/${steps.main.result.id}"}
          # A refund can be pending for days. Stripe has then accepted it.
          expect: >-
            response.status == 200
            && response.body.metadata != null
            && response.body.metadata[?'effectgate-operation'].orValue('') == operation.id
            && response.body.status in ['succeeded', 'pending', 'requires_action']
            && response.body.amount == args.amount
            && ['charge', 'payment_intent', 'reason'].all(name,
              !(name in args) || response.body[name] == args[name])
            && args.?metadata.orValue({}).all(name,
              response.body.metadata[?name].orValue('').trim() == args.metadata[name].trim())

  create_payment_intent:
    description: Prepare a payment. No money moves until it is confirmed.
    input_schema:
      type: object
      required: [amount, currency]
      additionalProperties: false
      # There is no `confirm`: a declined card would give 402 and yet leave a new payment intent.
      properties:
        amount: *amount
        currency: {type: string, pattern: "^[A-Za-z]{3}$", description: "Such as usd."}
        customer: *customer
        payment_method: *payment_method
        capture_method:
          enum: [automatic, automatic_async, manual]
          description: With manual, a confirmation only holds the money until it is captured.
        description: {type: string, maxLength: 1000}
        metadata: *metadata
    call:
      method: POST
      path: /v1/payment_intents
      headers: *keyed
      conceal: *secret
      form:
        amount: ${args.amount}
        currency: ${args.currency.lowerAscii()}
        customer: ${args.?customer}
        payment_method: ${args.?payment_method}
        capture_method: ${args.?capture_method}
        description: ${args.?description}
        metadata: ${args.?metadata}
        metadata[effectgate-operation]: ${operation.id}
    resend: *resend
    applied_when: response.body.object == 'payment_intent'
    reconcile:
      <<: *stamp_lookup
      call:
        path: /v1/payment_intents
        conceal: *secret
        query: {customer: "${args.?customer}", limit: 100, starting_after: "${page.?cursor}"}
      # The newest come first, and the list is the account's whole history.
      pages:
        more_when: response.body.has_more && page.number < 5
        cursor: response.body.data[size(response.body.data) - 1].id
    validation:
      probes:
        - name: created
          call: {path: "/v1/payment_intents/${steps.main.result.id}", conceal: *secret}
          # In test mode, a name such as pm_card_visa stands for a new payment method.
          expect: >-
            response.status == 200
            && response.body.metadata[?'effectgate-operation'].orValue('') == operation.id
            && response.body.amount == args.amount
            && response.body.currency == args.currency.lowerAscii()
            && ['customer', 'capture_method'].all(name,
              !(name in args) || response.body[name] == args[name])
            && (!has(args.payment_method) || response.body.payment_method == args.payment_method
              || !response.body.livemode && response.body.payment_method != null
                && !args.payment_method.matches('^[a-z]+_[A-Za-z0-9]{14,}$'))
            && (args.?description.orValue('').trim() == ''
              || response.body.description != null
                && response.body.description.trim() == args.description.trim())
            && args.?metadata.orValue({}).all(name,
              response.body.metadata[?name].orValue('').trim() == args.metadata[name].trim())
    compensate: {tool: cancel_payment_intent, arguments: {payment_intent: "${steps.main.result.id}"}}

  # The next three cannot be stamped. Each first reads that the payment intent is in a state that
  # the call will leave, so finding the new state shows that the change was made since.
  confirm_payment_intent:
    <<: *change
    description: >-
      Attempt the payment. Read `status` in the result: requires_action means that the customer has
      more to do, and processing that the bank has not answered yet. A declined card gives HTTP 402.
    input_schema:
      type: object
      required: [payment_intent]
      additionalProperties: false
      properties:
        payment_intent: *payment_intent
        payment_method: *payment_method
        off_session: {type: boolean, description: Whether the customer is away.}
        return_url:
          type: string
          format: uri
          description: Where the customer returns after paying elsewhere. Most accounts need it.
    before:
      - name: old
        call: *intent
        require: >-
          response.status == 200
          && response.body.status in ['requires_payment_method', 'requires_confirmation']
    call:
      method: POST
      path: /v1/payment_intents/${args.payment_intent}/confirm
      headers: *keyed
      conceal: *secret
      form:
        payment_method: ${args.?payment_method}
        off_session: ${args.?off_session}
        return_url: ${args.?return_url}
    reconcile:
      call: *intent
      applied_when: &confirmed >-
        response.status == 200
        && response.body.status in ['requires_action', 'processing', 'requires_capture', 'succeeded']
        && response.body.amount == before.old.body.amount
        && (!has(args.payment_method) || response.body.payment_method == args.payment_method
          || !response.body.livemode && !args.payment_method.matches('^[a-z]+_[A-Za-z0-9]{14,}$'))
      result: response.body
    validation:
      probes:
        - {name: confirmed, call: *intent, expect: *confirmed}

  capture_payment_intent:
    <<: *change
    description: Take money that a confirmed payment intent holds. Whatever is not taken is released.
    input_schema:
      type: object
      required: [payment_intent, amount]
      additionalProperties: false
      properties: {payment_intent: *payment_intent, amount: *amount}
    before:
      - name: old
        call: *intent
        require: response.status == 200 && response.body.status == 'requires_capture'
    call:
      method: POST
      path: /v1/payment_intents/${args.payment_intent}/capture
      headers: *keyed
      conceal: *secret
      form: {amount_to_capture: "${args.amount}"}
    reconcile:
      call: *intent
      applied_when: &captured >-
        response.status == 200
        && response.body.status == 'succeeded'
        && response.body.amount_received == before.old.body.amount_received + args.amount
      result: response.body
    validation:
      probes:
        - {name: captured, call: *intent, expect: *captured}

  cancel_payment_intent:
    <<: *change
    description: Cancel a payment intent that has not succeeded, and release any money that it holds.
    destructive: true
    input_schema:
      type: object
      required: [payment_intent]
      additionalProperties: false
      properties:
        payment_intent: *payment_intent
        cancellation_reason: {enum: [abandoned, duplicate, fraudulent, requested_by_customer]}
    before:
      - name: old
        call: *intent
        require: response.status == 200 && !(response.body.status in ['succeeded', 'canceled'])
    call:
      method: POST
      path: /v1/payment_intents/${args.payment_intent}/cancel
      headers: *keyed
      conceal: *secret
      form: {cancellation_reason: "${args.?cancellation_reason}"}
    reconcile:
      call: *intent
      applied_when: &canceled >-
        response.status == 200
        && response.body.status == 'canceled'
        && (!has(args.cancellation_reason)
          || response.body.cancellation_reason == args.cancellation_reason)
      result: response.body
    validation:
      probes:
        - {name: canceled, call: *intent, expect: *canceled}

  get_charge:
    kind: read
    labels: [untrusted]
    description: Read a charge, including how much of it has been refunded.
    input_schema:
      type: object
      required: [charge]
      additionalProperties: false
      properties: {charge: *charge}
    call: {path: "/v1/charges/${args.charge}"}

  list_charges:
    kind: read
    labels: [untrusted]
    description: List charges, newest first.
    input_schema:
      type: object
      additionalProperties: false
      properties: {<<: *page, customer: *customer}
    call: {path: /v1/charges, query: "${args}"}

  get_refund:
    kind: read
    labels: [untrusted]
    description: Read a refund.
    input_schema:
      type: object
      required: [refund]
      additionalProperties: false
      properties: {refund: {type: string, pattern: "^(re|pyr)_[A-Za-z0-9]+$"}}
    call: {path: "/v1/refunds/${args.refund}"}

  list_refunds:
    kind: read
    labels: [untrusted]
    description: List refunds, newest first.
    input_schema:
      type: object
      additionalProperties: false
      properties: {<<: *page, charge: *charge, payment_intent: *payment_intent}
    call: {path: /v1/refunds, query: "${args}"}

  get_payment_intent:
    kind: read
    labels: [untrusted]
    description: Read a payment intent.
    input_schema:
      type: object
      required: [payment_intent]
      additionalProperties: false
      properties: {payment_intent: *payment_intent}
    call: *intent

  list_payment_intents:
    kind: read
    labels: [untrusted]
    description: List payment intents, newest first.
    input_schema:
      type: object
      additionalProperties: false
      properties: {<<: *page, customer: *customer}
    call: {path: /v1/payment_intents, query: "${args}", conceal: *secret}
