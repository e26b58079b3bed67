# Generated tests against a Postgres service that lives as long as the job.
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
    services:
      postgres:
        image: postgres:17 # zizmor: ignore[unpinned-images] pin it to the digest that you have reviewed
        env:
          POSTGRES_PASSWORD: throw-away-admin
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready --host 127.0.0.1" --health-interval 2s --health-retries 30
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.pull_request.head.sha }} # so that line numbers match the pull request
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt

      # A superuser can run programs on the server, which is outside the sandbox. The tests get a plain role.
      - name: Create the tests' role and database
        env:
          PGPASSWORD: throw-away-admin
        run: >-
          psql --host localhost --username postgres --set ON_ERROR_STOP=1
          --command "CREATE ROLE tests LOGIN PASSWORD 'throw-away-tests'"
          --command "CREATE DATABASE tests OWNER tests"

      - uses: org/contain-tests@v1
        with:
          run: pytest generated-tests/ --junitxml=junit.xml
          network: loopback
          env: DATABASE_URL=postgres://tests:throw-away-tests@localhost:5432/tests
