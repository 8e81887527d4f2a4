x-delete: &delete {subject: cleanup-agent, tool: delete_files}

cases:
  - <<: *delete
    name: inside the folder
    arguments: {paths: [/srv/scratch/a.log, /srv/scratch/old/b..log]}
    expect: allow
  - <<: *delete
    name: one stray path refuses the whole call
    arguments: {paths: [/srv/scratch/a.log, /etc/passwd]}
    expect: deny
  - <<: *delete
    name: a neighbour with a longer name
    arguments: {paths: [/srv/scratch-old/a.log]}
    expect: deny
  - <<: *delete
    name: climbing out
    arguments: {paths: [/srv/scratch/../data/ledger]}
    expect: deny
  - <<: *delete
    name: climbing out, percent-encoded
    arguments: {paths: [/srv/scratch/%2e%2e/data/ledger]}
    expect: deny
  - <<: *delete
    name: an empty list
    arguments: {paths: []}
    expect: deny
