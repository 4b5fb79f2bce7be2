rules:
  # A workspace's rules all join one package, wherever their files lie.
  idiomatic:
    directory-package-mismatch:
      exclude-test-suffix: true
      ignore: {files: ["examples/**"]}
  imports:
    unresolved-reference:
      level: error
      except-paths:
        - data.callwarden_bundle.revision # Written into each bundle when it is built.
  # The tests' helper that asks for a decision is a function around `with`.
  performance:
    with-outside-test-context:
      ignore: {files: ["*_test.rego"]}
  style:
    external-reference:
      ignore: {files: ["*_test.rego"]}
