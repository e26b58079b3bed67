# A container job with a service. It needs no privilege, and the image needs only bash.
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
    container:
      image: python:3.13-slim # zizmor: ignore[unpinned-images] pin it to the digest that you have reviewed
    services:
      redis:
        image: redis:8 # zizmor: ignore[unpinned-images] likewise
    env:
      CACHE_HOST: redis # a service's label is its host name
    steps:
      # Optional. With no git the checkout has no .git, so committed test keys are hidden like any others.
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pip install -r requirements.txt

      - uses: org/contain-tests@v1
        with:
          run: pytest generated-tests/ --junitxml=junit.xml
