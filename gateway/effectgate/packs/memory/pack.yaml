name: memory
version: 1.1.0
description: Every tool of the reference memory MCP server, which keeps a knowledge graph.
adapter: mcp
setup: >-
  The target's command starts @modelcontextprotocol/server-memory. Set MEMORY_FILE_PATH in its `env`
  to choose the file that holds the graph. delete_entities reads the whole graph first, so it needs
  `input_limits.reply` to be three times the size of that file.
tested_against: {kind: real_server, what: "@modelcontextprotocol/server-memory 2026.8.31"}

defaults:
  timeout: 20s
  on_error: close
  # Each change rewrites the whole file, so of two changes made at once, the server loses one.
  resource: graph
  # The server skips whatever is already so. A second identical call changes nothing.
  repeat_window: 0s
  rejected_when: >-
    response.is_error && response.text.matches(
      '(?s)^(Entity with name .* not found$|MCP error -32602: Input validation error'
      + '|E(NOENT|ACCES|PERM|ROFS|NOSPC): )')

# A pre-read goes into the journal, so a tool reads only the entities that it names if it can.
x-graph: &graph {tool: read_graph, arguments: {}}
x-ends: &ends
  tool: open_nodes
  arguments: {names: "${args.relations.map(r, r.from) + args.relations.map(r, r.to)}"}

# The server allows a relation whose end is not an entity, and `open_nodes` may leave that out. Only
# the whole graph shows it, and the call cannot be undone, since it may have been there before.
x-ends-exist: &ends_exist >-
  cel.bind(was, keyed(before.graph.body.entities, 'name'),
    args.relations.all(r, r.from in was && r.to in was))
x-an-end-is-missing: &an_end_is_missing >-
  cel.bind(was, keyed(before.graph.body.entities, 'name'),
    !args.relations.all(r, r.from in was && r.to in was))

# The server reads requests in order. Once it has answered a lookup, it has begun the lost request
# or will never see it, and a request takes a few system calls.
x-lookup: &lookup
  absent_when: response.body == before.graph.body
  absent_after: 2s

x-rounds: &rounds {attempts: 3, interval: 100ms}

# Each `require` keeps the checks within an expression's 9,999 loop iterations. A lookup also asks
# for a change, since a state that held already does not show that the request has landed.
tools:
  read_graph: {kind: read, labels: [untrusted], known_arguments: []}
  search_nodes: {kind: read, labels: [untrusted], known_arguments: [query]}
  open_nodes: {kind: read, labels: [untrusted], known_arguments: [names]}

  create_entities:
    known_arguments: [entities]
    before:
      - name: graph
        call: &created {tool: open_nodes, arguments: {names: "${args.entities.map(e, e.name)}"}}
        require: size(args.entities) <= 2000
    reconcile:
      <<: *lookup
      call: *created
      applied_when: >-
        cel.bind(was, keyed(before.graph.body.entities, 'name'),
        cel.bind(now, keyed(response.body.entities, 'name'),
          args.entities.exists(e, !(e.name in was)) && args.entities.all(e, e.name in now)))
      result: "{'entities': without(response.body.entities, before.graph.body.entities)}"
    validation:
      <<: *rounds
      probes:
        - name: entities_are_stored
          # The server ignores an entity whose name is taken. If that entity has other content, the
          # call did not store what it asked for, so it is not verified.
          when: >-
            cel.bind(was, keyed(before.graph.body.entities, 'name'),
              args.entities.all(e, !(e.name in was) || (
                was[e.name].entityType == e.entityType
                && was[e.name].observations == e.observations)))
          call: *created
          expect: >-
            cel.bind(sent, args.entities.map(e,
              {'name': e.name, 'entityType': e.entityType, 'observations': e.observations}),
              response.body.entities
                == before.graph.body.entities + without(sent, before.graph.body.entities))
    # Deleting an entity deletes its relations too.
    compensate:
      tool: delete_entities
      arguments:
        entityNames: >-
          ${without(args.entities.map(e, e.name), before.graph.body.entities.map(e, e.name))}

  create_relations:
    known_arguments: [relations]
    before:
      - {name: graph, call: *ends, require: size(args.relations) <= 2000}
    reconcile:
      <<: *lookup
      call: *graph
      applied_when: >-
        cel.bind(sent,
          args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
          without(sent, before.graph.body.relations) != []
          && without(sent, response.body.relations) == [])
      # The server stores all of them or none.
      absent_when: >-
        cel.bind(sent,
          args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
          without(sent, before.graph.body.relations) == []
          || without(sent, response.body.relations) != [])
      result: >-
        {'relations': without(
          args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
          before.graph.body.relations)}
    validation:
      <<: *rounds
      probes:
        - name: relations_are_stored
          when: *ends_exist
          call: *ends
          expect: >-
            response.body.relations == before.graph.body.relations + without(
              args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
              before.graph.body.relations)
        - name: graph_has_the_relations
          when: *an_end_is_missing
          call: *graph
          expect: >-
            without(
              args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
              response.body.relations) == []
    compensate:
      tool: delete_relations
      arguments:
        relations: >-
          ${cel.bind(was, keyed(before.graph.body.entities, 'name'),
            !args.relations.all(r, r.from in was && r.to in was) ? optional.none()
              : optional.of(without(
                args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
                before.graph.body.relations)))}

  add_observations:
    known_arguments: [observations]
    before:
      - name: graph
        call: &added_to
          tool: open_nodes
          arguments: {names: "${args.observations.map(o, o.entityName)}"}
        require: size(args.observations) <= 2000
    reconcile:
      <<: *lookup
      call: *added_to
      applied_when: >-
        response.body.entities != before.graph.body.entities
        && cel.bind(now, keyed(response.body.entities, 'name'),
          args.observations.all(o,
            o.entityName in now && without(o.contents, now[o.entityName].observations) == []))
      result: >-
        cel.bind(was, keyed(before.graph.body.entities, 'name'),
          {'results': args.observations.map(o, {
            'entityName': o.entityName,
            'addedObservations': without(o.contents, was[o.entityName].observations)})})
    validation:
      <<: *rounds
      probes:
        - name: observations_are_stored
          call: *added_to
          # If a call names an entity twice, each item accounts for only part of its change.
          expect: >-
            cel.bind(was, keyed(before.graph.body.entities, 'name'),
            cel.bind(now, keyed(response.body.entities, 'name'),
              args.observations.all(o, o.entityName in now && o.entityName in was
                && cel.bind(old, was[o.entityName].observations,
                  size(was) == size(args.observations)
                    ? now[o.entityName].observations == old + without(o.contents, old)
                    : without(old + o.contents, now[o.entityName].observations) == []))))
    compensate:
      tool: delete_observations
      arguments:
        deletions: >-
          ${cel.bind(was, keyed(before.graph.body.entities, 'name'),
            args.observations.map(o, {
              'entityName': o.entityName,
              'observations': without(o.contents, was[o.entityName].observations)}))}

  delete_entities:
    known_arguments: [entityNames]
    destructive: true
    before:
      - {name: graph, call: *graph, require: size(args.entityNames) <= 2000}
    reconcile:
      <<: *lookup
      call: *graph
      applied_when: >-
        cel.bind(now, keyed(response.body.entities, 'name'),
          response.body != before.graph.body && args.entityNames.all(n, !(n in now)))
      result: "{'success': true, 'message': 'Entities deleted successfully'}"
    validation:
      <<: *rounds
      probes:
        - name: only_those_entities_are_gone
          call: *graph
          expect: >-
            cel.bind(now, keyed(response.body.entities, 'name'),
            cel.bind(starts, keyed(response.body.relations, 'from'),
            cel.bind(ends, keyed(response.body.relations, 'to'),
              args.entityNames.all(n, !(n in now || n in starts || n in ends))
              && without(before.graph.body.entities, response.body.entities)
                .all(e, e.name in args.entityNames)
              && without(before.graph.body.relations, response.body.relations)
                .all(r, r.from in args.entityNames || r.to in args.entityNames))))
    # One call cannot restore relations as well, so the undoing is refused if any were deleted.
    compensate:
      tool: create_entities
      arguments:
        entities: >-
          ${cel.bind(starts, keyed(before.graph.body.relations, 'from'),
            cel.bind(ends, keyed(before.graph.body.relations, 'to'),
              args.entityNames.exists(n, n in starts || n in ends) ? optional.none()
                : optional.of(before.graph.body.entities.filter(e, e.name in args.entityNames))))}

  delete_observations:
    known_arguments: [deletions]
    destructive: true
    before:
      - name: graph
        call: &deleted_from
          tool: open_nodes
          arguments: {names: "${args.deletions.map(d, d.entityName)}"}
        require: size(args.deletions) <= 2000
    reconcile:
      <<: *lookup
      call: *deleted_from
      applied_when: >-
        response.body.entities != before.graph.body.entities
        && cel.bind(now, keyed(response.body.entities, 'name'),
          args.deletions.all(d, !(d.entityName in now)
            || without(d.observations, now[d.entityName].observations) == d.observations))
      result: "{'success': true, 'message': 'Observations deleted successfully'}"
    validation:
      <<: *rounds
      probes:
        - name: only_those_observations_are_gone
          call: *deleted_from
          expect: >-
            cel.bind(was, keyed(before.graph.body.entities, 'name'),
            cel.bind(now, keyed(response.body.entities, 'name'),
            cel.bind(names_each_once, size(keyed(args.deletions, 'entityName')) == size(args.deletions),
              args.deletions.all(d, !(d.entityName in was) || (d.entityName in now
                && cel.bind(left, now[d.entityName].observations,
                  names_each_once
                    ? left == without(was[d.entityName].observations, d.observations)
                    : left == without(left, d.observations)))))))
    compensate:
      tool: add_observations
      arguments:
        observations: >-
          ${cel.bind(was, keyed(before.graph.body.entities, 'name'),
            args.deletions.filter(d, d.entityName in was).map(d,
              cel.bind(old, was[d.entityName].observations,
                {'entityName': d.entityName, 'contents': without(old, without(old, d.observations))})))}

  delete_relations:
    known_arguments: [relations]
    destructive: true
    before:
      - {name: graph, call: *ends, require: size(args.relations) <= 2000}
    reconcile:
      <<: *lookup
      call: *graph
      applied_when: >-
        cel.bind(sent,
          args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
        cel.bind(was, keyed(before.graph.body.entities, 'name'),
          (without(sent, before.graph.body.relations) != sent
            || !sent.all(r, r.from in was && r.to in was))
          && without(sent, response.body.relations) == sent))
      absent_when: >-
        cel.bind(sent,
          args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
        cel.bind(was, keyed(before.graph.body.entities, 'name'),
          (without(sent, before.graph.body.relations) == sent
            && sent.all(r, r.from in was && r.to in was))
          || without(sent, response.body.relations) != sent))
      result: "{'success': true, 'message': 'Relations deleted successfully'}"
    validation:
      <<: *rounds
      probes:
        - name: only_those_relations_are_gone
          when: *ends_exist
          call: *ends
          expect: >-
            response.body.relations == without(before.graph.body.relations,
              args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}))
        - name: graph_lacks_the_relations
          when: *an_end_is_missing
          call: *graph
          expect: >-
            cel.bind(sent,
              args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType}),
              without(sent, response.body.relations) == sent)
    compensate:
      tool: create_relations
      arguments:
        relations: >-
          ${cel.bind(was, keyed(before.graph.body.entities, 'name'),
            !args.relations.all(r, r.from in was && r.to in was) ? optional.none()
              : optional.of(without(before.graph.body.relations, without(before.graph.body.relations,
                args.relations.map(r, {'from': r.from, 'to': r.to, 'relationType': r.relationType})))))}
