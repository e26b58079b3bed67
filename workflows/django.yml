# Generated tests against a Django app. The app and the tests share one sandbox, and one copy of a Postgres database.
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
      DJANGO_SECRET_KEY: only-for-tests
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

      - id: tests
        uses: org/contain-tests@v1
        with:
          # Inside, DATABASE_URL names a throw-away copy, so the pull request's migrations are contained too.
          start: |
            python manage.py migrate
            python manage.py runserver 8080 --noreload
          wait-for: http://localhost:8080/health
          database: DATABASE_URL
          run: pytest generated-tests/ --junitxml=junit.xml
          network: none
          timeout: 10m

      # The result folder holds the app's output, as app.log.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: contain-tests
          path: ${{ steps.tests.outputs.report }}
