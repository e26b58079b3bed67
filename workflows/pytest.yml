# Generated pytest tests against a Flask app, which is contained with them.
name: Generated tests

on: pull_request

permissions: {}

jobs:
  generated-tests:
    runs-on: ubuntu-latest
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
      - run: pip install -r requirements.txt

      - uses: org/contain-tests@v1
        with:
          start: flask run --port 8080
          wait-for: http://localhost:8080/
          # --base-url comes from the pytest-base-url plugin.
          run: pytest generated-tests/ --base-url=http://localhost:8080 --junitxml=junit.xml
          timeout: 10m
