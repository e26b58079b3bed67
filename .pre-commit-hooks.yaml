- id: contain-tests-scan
  name: contain-tests scan
  description: Finds tests that read secrets, call live hosts, write outside the workspace or drop tables
  entry: contain-tests scan
  language: rust
  types_or: [python, javascript, jsx, ts, tsx, go, rust, java]
  files: (^|[/_-])(tests?|__tests__|spec|e2e)/|(^|/)(test_[^/]*|conftest)\.py$|[._](test|spec)\.[a-z]+$|Tests?\.java$
  require_serial: true
