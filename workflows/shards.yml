# Generated tests in four shards, published as one check. Make the last job the required status.
name: Generated tests

on: pull_request

permissions: {}

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - run: npm ci --ignore-scripts
      - id: tests
        uses: org/contain-tests@v1
        with:
          run: npx jest generated-tests --shard=${{ matrix.shard }}/4
          publish: false
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: contain-tests-${{ matrix.shard }}
          path: ${{ steps.tests.outputs.report }}
          overwrite: true # for a shard that is run again

  generated-tests:
    needs: shard
    if: always() # a skipped job would count as a pass
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read # finds the annotated lines in the pull request's head
      checks: write # posts the check and its annotations
      pull-requests: read # tells which findings are new
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: contain-tests-*
          path: ${{ runner.temp }}/shards
      - if: always()
        uses: org/contain-tests/publish@v1
        with:
          results: ${{ runner.temp }}/shards
          shards: 4
      # A shard that was run again and died leaves its earlier result behind.
      - if: needs.shard.result != 'success'
        run: exit 1
