targets:
  store: {mcp: {command: [python, server.py, tools.json]}}
services: {store: }
tools_from:
  - {target: store, service: store, defaults: {validation: none}}
tools:
  look: {kind: read}
  pay: {resource: "${args.to}"}
