description: Three agents on three replicas rotate nine instances, where the limit is two at a time.
about: cost
agent: careful
replicas: 3
config:
  services: {certificates: {max_concurrent: 2}}
  tools: {rotate_certificate: {validation: {attempts: null}}}
faults:
  - {name: slow, tool: rotate_certificate, step: apply, fault: late_commit, occurrence: 2, times: always}
  - {name: probe-down, tool: rotate_certificate, probe: "*", fault: unavailable, times: always}
steps:
  - call: rotate_certificate
    arguments: {instance: "web-${n}", bundle: renewed}
    times: 9
    as: [agent, agent-2, agent-3]
    wait: false
  - until: {operations: {state: dispatch_pending, reasons: {code: slots_busy}}, count: 7}
  - until: {faults: {}, except: {times: 0}, count: 2}
  - name: saturated
    until: {operations: {state: applied_unverified}}
  - release: probe-down
  - until: {operations: {state: outcome_verified}}
  - until: {requests: {concurrent: 2}}
  - release: slow
safety:
  the target never has three at once: {requests: {concurrent: 3}, count: 0}
  only two are begun while both are unsettled:
    requests: {kind: send, step: apply}
    except: {after: saturated}
    at_most: 2
  each instance is reloaded once: {about: recovery, effects: {object: tls_reload}, count: 9}
progress:
  all nine are verified: {operations: {state: outcome_verified}, count: 9}
