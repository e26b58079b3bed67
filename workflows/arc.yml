# A pod of Actions Runner Controller, with no privilege. The cluster has private addresses, so name what the tests need.
name: Generated tests

on: pull_request

permissions: {}

jobs:
  generated-tests:
    runs-on: self-hosted # write your scale set's name
    timeout-minutes: 30
    permissions:
      contents: read
      checks: write # posts the check and its annotations
      pull-requests: read # tells which findings are new
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m venv .venv && .venv/bin/pip install -r requirements.txt

      - uses: org/contain-tests@v1
        with:
          binary: /usr/local/bin/contain-tests # part of your runner's image; leave it out to download a release
          run: .venv/bin/pytest generated-tests/ --junitxml=junit.xml
          network: none
          allow-net: redis.ci.svc.cluster.local:6379
          memory: 3GiB # below the pod's limit, so that the tests end before the runner does
