name: kubernetes
version: 1.1.0
description: Apply, scale, roll out, restart and delete objects on Kubernetes, except Secrets.
adapter: http
setup: >-
  The target's url is the API server, with its `ca_file` and a service account's `token_file`. The
  account needs get, list, create, patch and delete on the kinds that agents may change.
target: {ca_file: "${env.KUBERNETES_CA_FILE}", token_file: "${env.KUBERNETES_TOKEN_FILE}"}
tested_against:
  kind: real_server
  what: >-
    kube-apiserver 1.34 with its Deployment and ReplicaSet controllers. No kubelet or other
    controller ran, so the tests wrote the status of Pods and StatefulSets.

# Every write carries the uid and the resourceVersion that were read just before it. So a request
# that arrives late cannot overwrite a later change, or bring back an object that was deleted.

x-arguments:
  api_version: &api_version
    type: string
    pattern: "^([a-z0-9][a-z0-9.-]*/)?v[a-z0-9]+$"
    description: Such as v1 or apps/v1.
  # The journal keeps what the gateway reads, so it must never read a Secret.
  kind: &kind
    type: string
    pattern: "^[A-Z][A-Za-z0-9]*$"
    not: {const: Secret}
    description: Such as Deployment. Secret is refused.
  namespace: &namespace
    type: string
    pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
    description: Required for a namespaced kind, and refused for any other.
  name: &name {type: string, pattern: '^[^/%\s]+$', maxLength: 253, not: {enum: [".", ".."]}}
  wait: &wait
    type: boolean
    description: True by default. If false, only the stored request is verified.

# The server's own list of kinds gives each one's name in a path.
x-kinds: &kinds
  name: served_kind
  call:
    path:
      - /
      - style: segments
        value: '${(args.api_version.contains("/") ? "apis/" : "api/") + args.api_version}'
  require: >
    response.status == 200 && response.body.resources.exists(r,
      r.kind == args.kind && !r.name.contains("/") && r.namespaced == has(args.namespace))
x-collection: &collection
  style: segments
  value: >-
    ${(args.api_version.contains("/") ? "apis/" : "api/") + args.api_version
      + (has(args.namespace) ? "/namespaces/" + args.namespace : "") + "/"
      + before.served_kind.body.resources.filter(r, r.kind == args.kind && !r.name.contains("/"))[0].name}
x-object: &object [/, *collection, "/${args.name}"]
x-manifest: &manifest
  - /
  - style: segments
    value: >-
      ${cel.bind(m, args.manifest,
        (m.apiVersion.contains("/") ? "apis/" : "api/") + m.apiVersion
        + (has(m.metadata.namespace) ? "/namespaces/" + m.metadata.namespace : "") + "/"
        + before.served_kind.body.resources.filter(r, r.kind == m.kind && !r.name.contains("/"))[0].name)}
  - /${args.manifest.metadata.name}
x-workload: &workload /apis/apps/v1/namespaces/${args.namespace}/${args.?kind.orValue("Deployment").lowerAscii()}s/${args.name}
x-deployment: &deployment /apis/apps/v1/namespaces/${args.namespace}/deployments/${args.name}

x-result: &result >
  {"uid": response.body.metadata.uid, "resource_version": response.body.metadata.resourceVersion,
   ?"generation": response.body.metadata.?generation}

# A status update also changes the resourceVersion, so a conflict is tried again from a new read.
x-retry: &retry {attempts: 8, backoff: 100ms, max_backoff: 2s}

# What scale, roll_out and restart share. Their stamp has its own key, because server-side apply
# would take a shared one for a conflict.
x-patch: &patch
  method: PATCH
  query: {fieldManager: effectgate-change}
  headers: {Content-Type: application/strategic-merge-patch+json}
x-patch-metadata: &patch-metadata
  uid: ${before.current.body.metadata.uid}
  resourceVersion: ${before.current.body.metadata.resourceVersion}
  annotations: {effectgate-change-operation: "${operation.id}"}
x-patch-lookup: &patch-lookup
  applied_when: >
    response.body.metadata.?annotations["effectgate-change-operation"].orValue("") == operation.id
  result: *result
  absent_when: >
    response.status == 200 && response.body.metadata.uid == before.current.body.metadata.uid
    && response.body.metadata.?annotations["effectgate-change-operation"].orValue("")
       == before.current.body.metadata.?annotations["effectgate-change-operation"].orValue("")
  absent_after: 1m   # the API server's own limit on a request
x-change: &change
  retry: *retry
  retry_when: response.status == 409 && response.body.reason == "Conflict"
  result: *result
  changed_elsewhere: true
x-rolled-out: &rolled-out
  name: rolled_out
  when: args.?wait.orValue(true)
  call: {path: *deployment}
  expect: >
    response.body.status.?observedGeneration.orValue(0) == response.body.metadata.generation
    && ["replicas", "updatedReplicas", "availableReplicas"].all(count,
         response.body.status[?count].orValue(0) == response.body.spec.replicas)
  # The controller carries an earlier rollout's timeout over to the new generation, so a timeout
  # counts only if it came a whole deadline after this patch.
  fail_when: >
    response.body.status.?conditions.orValue([]).exists(c,
      c.?reason.orValue("") == "ProgressDeadlineExceeded"
      && response.body.metadata.managedFields.exists(patch,
           patch.manager == "effectgate-change"
           && timestamp(c.lastUpdateTime) - timestamp(patch.time)
              >= duration(string(response.body.spec.progressDeadlineSeconds) + "s")))

tools:
  get:
    kind: read
    labels: [untrusted]
    description: Read one object.
    input_schema:
      type: object
      required: [api_version, kind, name]
      additionalProperties: false
      properties: {api_version: *api_version, kind: *kind, namespace: *namespace, name: *name}
    before: [*kinds]
    call: {path: *object}
    result: 'merged(response.body, {"metadata": {"managedFields": null}})'

  list:
    kind: read
    labels: [untrusted]
    description: >-
      List objects of one kind, a page at a time. To learn why a rollout is stuck, list Pods by
      label, or Events with the field selector involvedObject.name=NAME.
    input_schema:
      type: object
      required: [api_version, kind]
      additionalProperties: false
      properties:
        api_version: *api_version
        kind: *kind
        namespace: *namespace
        label_selector: {type: string, description: Such as app=web.}
        field_selector: {type: string}
        limit: {type: integer, minimum: 1, maximum: 100, description: 20 by default.}
        continue: {type: string, description: The previous page's `continue`.}
    before: [*kinds]
    call:
      path: [/, *collection]
      query:
        labelSelector: ${args.label_selector}
        fieldSelector: ${args.field_selector}
        limit: ${args.?limit.orValue(20)}
        continue: ${args[?"continue"]}
    result: >
      {"items": response.body.items.map(each, merged(each, {"metadata": {"managedFields": null}})),
       "continue": response.body.metadata[?"continue"].orValue(null)}

  apply:
    labels: [untrusted]
    description: >-
      Create or update one object by server-side apply. Fields that an earlier apply set, and that
      this manifest leaves out, are removed. It verifies that the object is stored as given, not
      that any pod runs. Secrets and bare Pods are refused.
    destructive: true
    input_schema:
      type: object
      required: [manifest]
      additionalProperties: false
      # The server parses the request as YAML, which refuses or silently folds these characters.
      $defs:
        plain:
          description: No text may hold U+007F to U+009F, U+2028 or U+2029. Use binaryData for those.
          pattern: &plain '^[^\u007f-\u009f\u2028\u2029]*$'
          propertyNames: {pattern: *plain}
          items: {$ref: "#/$defs/plain"}
          additionalProperties: {$ref: "#/$defs/plain"}
      properties:
        manifest:
          $ref: "#/$defs/plain"
          type: object
          required: [apiVersion, kind, metadata]
          properties:
            apiVersion: *api_version
            spec: {description: "The object also has any other keys of its kind, such as data."}
            # Admission adds parts with random names to a Pod, so no preview can predict it.
            kind: {<<: *kind, not: {enum: [Secret, Pod]}, description: Such as Deployment.}
            metadata:
              type: object
              required: [name]
              properties:
                name: *name
                namespace: *namespace
                resourceVersion:
                  type: string
                  pattern: "^[1-9][0-9]*$"
                  description: If given, the object must still have this version.
        force:
          type: boolean
          description: Take over fields that another manager set, such as replicas after `scale`.
    resource: ${args.manifest.kind}/${args.manifest.metadata.?namespace.orValue("")}/${args.manifest.metadata.name}
    before:
      - name: served_kind
        call:
          path:
            - /
            - style: segments
              value: '${(args.manifest.apiVersion.contains("/") ? "apis/" : "api/") + args.manifest.apiVersion}'
        require: >
          response.status == 200 && response.body.resources.exists(r,
            r.kind == args.manifest.kind && !r.name.contains("/")
            && r.namespaced == has(args.manifest.metadata.namespace))
      - name: current
        call: {path: *manifest}
        require: >
          !has(args.manifest.metadata.resourceVersion) || response.status == 200
          && response.body.metadata.resourceVersion == args.manifest.metadata.resourceVersion
      # A dry run shows the object with the server's defaults and spellings, such as 500m for 0.5.
      - name: preview
        statuses: [200, 201, 400, 403, 404, 405, 409, 413, 422, 500]
        call: &apply
          method: PATCH
          path: *manifest
          query: {fieldManager: effectgate, force: "${args.?force.orValue(false)}", dryRun: All}
          headers: {Content-Type: application/apply-patch+yaml}
          # No object has version 1, so a creation fails if someone else has created it meanwhile.
          json: >-
            ${merged(args.manifest, {"status": null, "metadata": {
              "uid": before.current.body.metadata.?uid.orValue(null),
              "resourceVersion": before.current.body.metadata.?resourceVersion.orValue("1"),
              "managedFields": null, "creationTimestamp": null, "generation": null,
              "annotations": {"effectgate-operation": operation.id,
                              "effectgate-change-operation": null,
                              "deployment.kubernetes.io/revision": null}}})}
    # If the preview was refused, this is a dry run too. The agent then gets the server's reasons.
    call:
      <<: *apply
      query:
        fieldManager: effectgate
        force: ${args.?force.orValue(false)}
        dryRun: '${before.preview.status < 300 ? [] : ["All"]}'
    retry: *retry
    retry_when: >
      response.status < 300 && before.preview.status >= 300
      || response.status == 409 && !response.body.message.startsWith("Apply failed")
    rejected_when: response.status == 409 || before.preview.status >= 300
    result: *result
    changed_elsewhere: true
    # There is no `resend`: a late creation could bring back an object that was deleted since.
    reconcile:
      call: {path: *manifest}
      applied_when: response.body.metadata.?annotations["effectgate-operation"].orValue("") == operation.id
      result: *result
      # A Job with a time to live may have run, and removed itself.
      absent_when: >
        before.current.status == 404
        ? response.status == 404 && !args.manifest.?spec.ttlSecondsAfterFinished.hasValue()
        : response.status == 200 && response.body.metadata.uid == before.current.body.metadata.uid
          && response.body.metadata.?annotations["effectgate-operation"].orValue("")
             == before.current.body.metadata.?annotations["effectgate-operation"].orValue("")
      absent_after: 1m
    validation:
      probes:
        # Each field of each section that the manifest sets or removes must be as in the preview.
        # Other fields are left to controllers. The server draws a Service's addresses and ports,
        # and a Job's uid label, anew after the preview.
        - name: stored
          call: {path: *manifest}
          expect: >
            response.status == 200
            && response.body.metadata.?annotations["effectgate-operation"].orValue("") == operation.id
            && cel.bind(m, args.manifest, cel.bind(live, response.body,
               cel.bind(want, before.preview.body, cel.bind(old, before.current.body,
              ["labels", "annotations"].all(part, m.metadata[?part].orValue(null) == null
                || m.metadata[part].all(k, k == "deployment.kubernetes.io/revision"
                     || live.metadata[?part][?k] == want.metadata[?part][?k]))
              && ["finalizers", "ownerReferences"].all(part, m.metadata[?part].orValue(null) == null
                || m.metadata[part].all(each, live.metadata[?part].orValue([]).exists(kept,
                     part == "finalizers" ? kept == each : kept.uid == each.uid)))
              && (before.current.status == 404 || old.all(s, s == "status"
                || (!(s in want) ? !(s in live)
                   : s == "metadata" ? ["labels", "annotations"].all(part,
                       old[s][?part].orValue({}).all(k,
                         want[s][?part][?k].hasValue() || !live[s][?part][?k].hasValue()))
                   : type(old[s]) != type({}) || old[s].all(k, k in want[s] || !live[?s][?k].hasValue()))))
              && m.all(s, s in ["metadata", "status"]
                || (type(m[s]) != type({}) ? live[?s] == want[?s] : m[s].all(k,
                     live[?s][?k] == want[?s][?k]
                     || m.kind == "Service" && k in ["clusterIP", "clusterIPs", "healthCheckNodePort"]
                        && m[s][k] in ["", [], 0, null]
                     || m.kind == "Service" && k == "ports"
                        && live[s][k].map(p, merged(p, {"nodePort": null}))
                           == want[s][k].map(p, merged(p, {"nodePort": null}))
                        && m[s][k].all(p, p.?nodePort.orValue(0) in [0, null]
                             || live[s][k].exists(q, q.port == p.port && q.?nodePort == p.?nodePort))
                     || m.kind == "Job" && k in ["template", "selector"]
                        && cel.bind(uid, {"controller-uid": null, "batch.kubernetes.io/controller-uid": null},
                           cel.bind(drawn, {"metadata": {"labels": uid}, "matchLabels": uid},
                             merged(live[s][k], drawn) == merged(want[s][k], drawn))))))))))

  scale:
    <<: *change
    labels: [untrusted]
    description: >-
      Set the number of replicas of a Deployment or a StatefulSet, and wait until its status shows
      that many, all available. Surplus pods may still be shutting down then.
    input_schema:
      type: object
      required: [namespace, name, replicas]
      additionalProperties: false
      properties:
        kind: {enum: [Deployment, StatefulSet], description: Deployment by default.}
        namespace: *namespace
        name: *name
        replicas: {type: integer, minimum: 0, maximum: 2147483647}
        wait: *wait
    resource: ${args.?kind.orValue("Deployment")}/${args.namespace}/${args.name}
    before:
      - {name: current, call: {path: *workload}, require: response.status == 200}
    call:
      <<: *patch
      path: *workload
      json: {metadata: *patch-metadata, spec: {replicas: "${args.replicas}"}}
    reconcile: {<<: *patch-lookup, call: {path: *workload}}
    validation:
      within: 10m
      interval: 1s
      probes:
        - name: stored
          call: {path: *workload}
          expect: >
            response.status == 200 && response.body.spec.replicas == args.replicas
            && response.body.metadata.?annotations["effectgate-change-operation"].orValue("") == operation.id
        - name: available
          when: args.?wait.orValue(true)
          call: {path: *workload}
          expect: >
            response.body.status.?observedGeneration.orValue(0) == response.body.metadata.generation
            && ["replicas", "availableReplicas"].all(count,
                 response.body.status[?count].orValue(0) == args.replicas)
    compensate:
      tool: scale
      arguments:
        kind: ${args.kind}
        namespace: ${args.namespace}
        name: ${args.name}
        replicas: ${before.current.body.spec.replicas}
        wait: ${args.wait}

  roll_out:
    <<: *change
    labels: [untrusted]
    description: >-
      Change the image of one container of a Deployment, and wait until its status shows that every
      replica is new and available. Old pods may still be shutting down then.
    input_schema:
      type: object
      required: [namespace, name, container, image]
      additionalProperties: false
      properties:
        namespace: *namespace
        name: *name
        container: {type: string, minLength: 1}
        image: {type: string, pattern: '^\S+$'}
        wait: *wait
    resource: Deployment/${args.namespace}/${args.name}
    before:
      - name: current
        call: {path: *deployment}
        # Patching a name that is not there would add a container. A paused rollout never ends.
        require: >
          response.status == 200
          && response.body.spec.template.spec.containers.exists(c, c.name == args.container)
          && !(response.body.spec.?paused.orValue(false) && args.?wait.orValue(true))
    call:
      <<: *patch
      path: *deployment
      json:
        metadata: *patch-metadata
        spec: {template: {spec: {containers: [{name: "${args.container}", image: "${args.image}"}]}}}
    reconcile: {<<: *patch-lookup, call: {path: *deployment}}
    validation:
      within: 30m
      interval: 1s
      probes:
        - name: stored
          call: {path: *deployment}
          expect: >
            response.status == 200
            && response.body.spec.template.spec.containers.exists(c, c.name == args.container && c.image == args.image)
            && response.body.metadata.?annotations["effectgate-change-operation"].orValue("") == operation.id
        - *rolled-out
    compensate:
      tool: roll_out
      arguments:
        namespace: ${args.namespace}
        name: ${args.name}
        container: ${args.container}
        image: ${before.current.body.spec.template.spec.containers.filter(c, c.name == args.container)[0].image}
        wait: ${args.wait}

  restart:
    <<: *change
    labels: [untrusted]
    # A pod that fails after a restart is no reason to take an identical call for a new one.
    changed_elsewhere: false
    description: >-
      Replace every pod of a Deployment, and wait until its status shows that every replica is new
      and available. Old pods may still be shutting down then.
    input_schema:
      type: object
      required: [namespace, name]
      additionalProperties: false
      properties: {namespace: *namespace, name: *name, wait: *wait}
    resource: Deployment/${args.namespace}/${args.name}
    before:
      - name: current
        call: {path: *deployment}
        require: >
          response.status == 200
          && !(response.body.spec.?paused.orValue(false) && args.?wait.orValue(true))
    call:
      <<: *patch
      path: *deployment
      json:
        metadata: *patch-metadata
        spec: {template: {metadata: {annotations: {effectgate-restart: "${operation.id}"}}}}
    reconcile: {<<: *patch-lookup, call: {path: *deployment}}
    validation:
      within: 30m
      interval: 1s
      probes:
        - name: stored
          call: {path: *deployment}
          expect: >
            response.status == 200
            && response.body.spec.template.metadata.?annotations["effectgate-restart"].orValue("") == operation.id
        - *rolled-out

  delete:
    labels: [untrusted]
    description: >-
      Delete one object, and wait until it is gone. What it owns is removed afterwards, and that is
      not checked.
    destructive: true
    input_schema:
      type: object
      required: [api_version, kind, name]
      additionalProperties: false
      properties:
        api_version: *api_version
        kind: *kind
        namespace: *namespace
        name: *name
        uid: {type: string, minLength: 1, description: "If given, the object must have this uid."}
        wait: {<<: *wait, description: "True by default. If false, it may still wait for finalizers."}
    resource: ${args.kind}/${args.?namespace.orValue("")}/${args.name}
    before:
      - *kinds
      - name: current
        call: {path: *object}
        require: response.status == 200 && (!has(args.uid) || response.body.metadata.uid == args.uid)
    call:
      method: DELETE
      path: *object
      json:
        propagationPolicy: Background
        preconditions: {uid: "${before.current.body.metadata.uid}"}
    rejected_when: response.status == 409
    result: &deleted '{"uid": before.current.body.metadata.uid}'
    changed_elsewhere: true
    resend: always   # the uid keeps a second request from a new object of the same name
    reconcile:
      call: {path: *object}
      applied_when: >
        response.status == 404 ? response.body.reason == "NotFound"
        : response.body.metadata.uid != before.current.body.metadata.uid
          || has(response.body.metadata.deletionTimestamp)
      result: *deleted
    validation:
      within: 10m
      interval: 1s
      probes:
        # A controller may make a new object of the same name at once. One that a later `apply` made
        # fails the probe, so that an identical call can delete that too.
        - name: deleted
          call: {path: *object}
          expect: >
            response.status == 404 ? response.body.reason == "NotFound"
            : response.body.metadata.uid == before.current.body.metadata.uid
            ? !args.?wait.orValue(true) && has(response.body.metadata.deletionTimestamp)
            : has(response.body.metadata.ownerReferences)
              || response.body.metadata.?annotations["effectgate-operation"].orValue("") in
                 ["", before.current.body.metadata.?annotations["effectgate-operation"].orValue("")]
