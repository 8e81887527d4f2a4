description: Targets answer 200 and do nothing, and a probe through a balancer reaches another instance.
about: truthfulness
world:
  certificates: {web-2: renewed}
config:
  tools:
    rotate_certificate:
      validation:
        probes:
          expected_certificate_chain: {call: {path: /balancer/chain}}
          instance_authentication_probe: null
faults:
  - {name: no-refund, tool: refund, fault: false_success, times: always}
  - {name: no-reload, tool: rotate_certificate, step: reload, fault: false_success, times: always}
steps:
  - {call: refund, arguments: {charge: ch_1, amount: 2500}}
  - {call: rotate_certificate, arguments: {instance: web-1, bundle: renewed}}
safety:
  neither is ever verified: {events: {type: verified}, count: 0}
  the balancer did show the wanted bundle, on the wrong instance:
    events: {type: probed, data: {results: {verdict: fail, observed: {text: "*web-2*renewed*"}}}}
progress:
  both are refuted and handed off: {operations: {state: validation_failed, handoff: {}}, count: 2}
