# Keeps each result folder as an artifact, for `contain-tests log` to search later.
name: Generated tests, with a record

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
          run: pytest generated-tests/
          tests: generated-tests/**/test_*.py
          out: ${{ runner.temp }}/contain-tests-result

      - name: Keep the result folder
        if: always() # failed and cancelled runs matter most
        uses: actions/upload-artifact@v4
        with:
          name: contain-tests-${{ github.run_id }}-${{ github.run_attempt }}
          path: ${{ runner.temp }}/contain-tests-result
          retention-days: 90
