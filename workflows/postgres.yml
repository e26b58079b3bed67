# Generated tests against their own copy of a Postgres database.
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
    env:
      DATABASE_URL: postgres://postgres:throw-away-admin@localhost:5432/postgres
    services:
      postgres:
        # No newer than the runner's pg_dump, or else install postgresql-client-N first.
        image: postgres:16 # zizmor: ignore[unpinned-images] pin it to the digest that you have reviewed
        env:
          POSTGRES_PASSWORD: throw-away-admin
        ports: ["5432:5432"]
        options: --health-cmd "pg_isready --host 127.0.0.1" --health-interval 2s --health-retries 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt

      # Stands for whatever prepares the database. The tests' copy starts from the result.
      - name: Migrate and seed
        run: psql "$DATABASE_URL" --set ON_ERROR_STOP=1 --file schema.sql

      # Inside, DATABASE_URL names a throw-away copy and a plain role. The tests never see the superuser's password.
      - uses: org/contain-tests@v1
        with:
          run: pytest generated-tests/ --junitxml=junit.xml
          network: none
          database: DATABASE_URL
