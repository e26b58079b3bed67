name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: Lints and tests on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-26.04, ubuntu-26.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Get micromamba, with which the tests fetch their tools
        uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          init-shell: none
      - name: Let the lab try the rootless route, which Ubuntu closes
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  advisories:
    name: Security advisories
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: |
          "$CONDA/bin/conda" create -q -y -p "$RUNNER_TEMP/deny" --override-channels -c conda-forge cargo-deny
          "$RUNNER_TEMP/deny/bin/cargo-deny" --locked check advisories

  action:
    name: The action on itself on ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, ubuntu-26.04, ubuntu-26.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    permissions:
      contents: read
      checks: write # posts the check
      pull-requests: read # tells which findings are new
    env:
      DEPLOY_TOKEN: ${{ secrets.GITHUB_TOKEN }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: A well-behaved script passes, without the secret
        uses: ./ # zizmor: ignore[self-repository] older runners do not know the other form
        with:
          run: |
            test -z "${DEPLOY_TOKEN:-}"
            touch thrown-away
      - name: A swallowed call fails the step
        id: swallowed
        uses: ./ # zizmor: ignore[self-repository] older runners do not know the other form
        continue-on-error: true
        with:
          publish: false
          run: (echo >/dev/tcp/203.0.113.7/443) || true
      - name: Both were contained
        env:
          RESULT: ${{ steps.swallowed.outcome }} ${{ steps.swallowed.outputs.verdict }} ${{ steps.swallowed.outputs.violations }}
        run: |
          test ! -e thrown-away
          test "$RESULT" = "failure violated 1"
