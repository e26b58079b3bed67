# Generated Playwright tests against an Express app. The app, the browser and the tests share one sandbox.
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
      - uses: actions/setup-node@v6
        with:
          node-version: 24

      # Install first: the tests cannot reach the registry.
      - run: npm ci --ignore-scripts
      - run: npx playwright install --with-deps chromium

      - id: tests
        uses: org/contain-tests@v1
        with:
          start: npm start
          wait-for: http://localhost:3000/
          run: npx playwright test generated-tests/ --reporter=list,junit
          env: |
            PORT=3000
            PLAYWRIGHT_JUNIT_OUTPUT_FILE=junit.xml
          allow-write: test-results
          network: none
          timeout: 10m

      # The result folder holds the app's output, as app.log.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: contain-tests
          path: |
            ${{ steps.tests.outputs.report }}
            test-results
