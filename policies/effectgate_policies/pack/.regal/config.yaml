rules:
  imports:
    # A team supplies effectgate.custom, or nobody does.
    unresolved-import:
      except-imports: [data.effectgate.custom]
    unresolved-reference:
      except-paths: [data.effectgate.custom.*]
    prefer-package-imports:
      ignore-import-paths: [data.effectgate.custom]
  # A test's own functions share its fixtures and set `input`.
  performance:
    with-outside-test-context:
      ignore:
        files: ["*_test.rego"]
  style:
    external-reference:
      ignore:
        files: ["*_test.rego"]
