targets:
  store: {mcp: {command: [python, varying_server.py, offered.json], sampling: true}}
tools_from:
  - {target: store, include: [plain, ask, muse], defaults: {validation: none}}
