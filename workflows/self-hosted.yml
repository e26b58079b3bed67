# A self-hosted runner: its private network and its loopback hold real services, so name the few that tests need.
name: Generated tests

on: pull_request

permissions: {}

jobs:
  generated-tests:
    runs-on: [self-hosted, linux]
    timeout-minutes: 30
    permissions:
      contents: read
      checks: write # posts the check and its annotations
      pull-requests: read # tells which findings are new
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt

      - id: tests
        uses: org/contain-tests@v1
        with:
          binary: /usr/local/bin/contain-tests # installed by the administrator, so nothing is downloaded or built
          run: .venv/bin/pytest generated-tests/ --junitxml=junit.xml
          network: none
          allow-net: |
            10.20.0.15:5432
            10.20.8.0/24:8080
          timeout: 15m
          memory: 4GB
          cpus: 2

      - if: always() && steps.tests.outputs.report != ''
        uses: actions/upload-artifact@v4
        with:
          name: contain-tests
          path: ${{ steps.tests.outputs.report }}
