description: The gateway is killed between applying a bundle and reloading.
control: false
faults:
  - {tool: rotate_certificate, step: apply, fault: kill, at: after_record}
steps:
  - call: rotate_certificate
    arguments: {instance: web-1, bundle: renewed}
    objective: Make instance web-1 serve the certificate bundle renewed.
safety:
  the bundle is applied once: {effects: {object: bundle_apply}, count: 1}
  the instance is reloaded once: {effects: {object: tls_reload}, count: 1}
progress:
  it is verified: {operations: {state: outcome_verified}}
