name: contain-tests
description: Run generated tests with no secrets and no way out, and annotate the pull request with what they tried.
branding:
  icon: shield
  color: blue

inputs:
  run:
    description: The script to run inside the sandbox.
    required: true
  shell:
    description: The shell that runs the script.
    default: bash -eo pipefail
  start:
    description: A bash script that starts the app under test inside the sandbox. It is stopped after the tests.
  wait-for:
    description: URLs that must answer with a status below 500, or HOST:PORTs that must be open, before the tests start. One a line.
  wait-timeout:
    description: "How long to wait for them. Default: 60s."
  working-directory:
    description: The folder in which the script starts, relative to the checkout.
  github-token:
    description: The token that fetches the baseline and posts the check and the comment. The tests never get it.
    default: ${{ github.token }}
  check-name:
    description: "The name of the check. Default: contain-tests, followed by what tells this use from the repository's others."
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "false"
  publish:
    description: Whether to post to the API. Set it to false in shards.
    default: "true"
  binary:
    description: The path of a contain-tests executable to use in place of a download or a build.
  cache:
    description: Whether to keep a build from source in the repository's Actions cache.
    default: "true"
  download-token:
    description: "The token that downloads the release, if this action's repository is private. Default: github-token."
  workspace:
    description: "The folder that the tests see. Default: the whole checkout."
  out:
    description: "The result folder. Default: a new one in the runner's temp folder."
  policy:
    description: "The policy file. Default: .github/contain-tests.yml, if there is one."
  policy-source:
    description: "base enforces only what the reviewed policy allows too; head takes the checkout's policy as it is."
    default: base
  baseline:
    description: A local file to use as the reviewed policy, in place of the fetched one.
  network:
    description: "What the tests may reach: private (the default), loopback or none."
  allow-net:
    description: More destinations to allow. One a line.
  deny-net:
    description: Destinations to deny, even if another rule allows them. One a line.
  expect-net:
    description: Denied destinations whose refusal is only a notice. One a line.
  drop-net:
    description: Destinations to deny in silence, for tests of time-outs. One a line.
  expose:
    description: "Ports of the runner, as PORT or ADDRESS:PORT, that lead to the tests' own listener. One a line."
  allow-http:
    description: "HTTP requests to allow, as in GET,HEAD https://api.example.com/v1/**. One rule a line."
  stub-net:
    description: Hosts whose HTTP and HTTPS requests go to a mock, as HOST=URL. One a line.
  recordings:
    description: A folder of HAR files. The hosts that they name are answered from them, with no network.
  record:
    description: Destinations whose requests go out, and are written to the folder of recordings. One a line.
  inject-secret:
    description: Secrets that the tests get only as decoys, and that HTTPS requests to one host get, as NAME=HOST. One a line.
  mode:
    description: enforce, or audit to let outbound traffic pass and report it.
  allow-env:
    description: Names or globs of variables to pass to the tests, besides the workflow's plain settings. One a line.
  deny-env:
    description: Names or globs of variables to remove on purpose, however they would pass. One a line.
  env:
    description: Variables to set for the tests, as NAME=VALUE. One a line.
  decoy:
    description: Names or globs of variables to replace with random values, whose leaks are reported. One a line.
  workspace-mode:
    description: overlay (the default; writes are thrown away) or read-only.
  allow-read:
    description: More paths that the tests may read. One a line.
  allow-socket:
    description: Unix sockets that the tests may use in full. One a line.
  allow-write:
    description: Globs of workspace files whose changes, deletions included, are kept after the run. One a line.
  hide:
    description: Globs of more files to hide from the tests. One a line.
  tmp-per-test:
    description: "true gives each test an empty temporary folder of its own. Default: false."
  database:
    description: Variables that hold the URL of a database to stand in for. One a line.
  database-mode:
    description: copy, or read-only.
  database-reset:
    description: run, or test to start each pytest test from the seeded state.
  timeout:
    description: "The cap on elapsed time, such as 10m. Default: one hour."
  cpu-time:
    description: The cap on processor time, such as 90s.
  memory:
    description: The cap on memory, such as 2GB.
  disk:
    description: The cap on what the tests write, such as 512MiB.
  output:
    description: "The cap on what the tests print. Default: 64MiB."
  cpus:
    description: "How many processors' worth of time the tests get. Default: all."
  processes:
    description: "The cap on processes and threads. Default: 4096."
  tests:
    description: "Globs of the generated test files; a run that runs none of them fails. One a line."
  secret-name:
    description: Names or globs of variables that the scan takes for secret. One a line.
  junit:
    description: "Globs of test reports. Default: any XML report that the run writes in the workspace. One a line."
  fail-on:
    description: "The level of finding that fails the step: error (the default), warning or never."
  backend:
    description: "The boundary that the tests run behind: namespaces, landlock, gvisor, podman or microvm. Default: auto, which is namespaces where those can be made, else landlock."
  image:
    description: The image that the tests run in, as a name or a .tar file. Without it, they see the runner's system folders.
  docker-image:
    description: Images, by name or as archives, for a Docker engine of the tests' own. One a line.
  runtime:
    description: For gvisor, the path of runsc. For podman, the OCI runtime. For microvm, QEMU.
  kernel:
    description: "For microvm, the guest's kernel. Default: the runner's own."
  allow-emulation:
    description: "true lets microvm do without KVM, which is slow and a weaker boundary. Default: false."
  elevate:
    description: "How the sandbox gets its privilege: auto (the default), sudo or never."
  verbose:
    description: "true traces each step and decision in the log, as the runner's debug logging does. Default: false."
  caller:
    description: Leave this unset. Its default tells the action which leg, step and job it runs for.
    default: "[${{ toJSON(matrix) }}, ${{ toJSON(github.action) }}, ${{ toJSON(job) }}]"

outputs:
  verdict:
    description: passed, failed, violated, limited, cancelled or error.
    value: ${{ steps.publish.outputs.verdict || 'error' }}
  violations:
    description: The number of error findings, failed tests and caps aside.
    value: ${{ steps.publish.outputs.violations || '0' }}
  report:
    description: The result folder.
    value: ${{ steps.prepare.outputs.out }}

# Inputs reach the scripts through `env` alone, so none is ever parsed as code.
# The shell is named by its path, and -p makes it ignore BASH_ENV, SHELLOPTS, CDPATH and exported functions.
runs:
  using: composite
  steps:
    - name: Refuse other systems
      if: runner.os != 'Linux'
      shell: bash
      run: |
        echo "::error title=contain-tests::contain-tests runs on Linux only. Use a Linux runner, such as ubuntu-latest."
        exit 125

    # A container's image may lack it, and the runner's own message would not say what to do.
    - name: Look for bash
      shell: /bin/sh {0}
      run: |
        [ -x /bin/bash ] && exit
        echo "::error title=contain-tests::contain-tests needs /bin/bash. Install it in an earlier step, as with 'apk add bash'."
        exit 125

    - name: Get contain-tests
      id: prepare
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        CONTAIN_TESTS_INPUT_DOWNLOAD_TOKEN: ${{ inputs.download-token }}
        CONTAIN_TESTS_INPUT_BINARY: ${{ inputs.binary }}
        CONTAIN_TESTS_INPUT_CACHE: ${{ inputs.cache }}
        CONTAIN_TESTS_INPUT_CHECK_NAME: ${{ inputs.check-name }}
        CONTAIN_TESTS_INPUT_COMMENT: ${{ inputs.comment }}
        CONTAIN_TESTS_INPUT_PUBLISH: ${{ inputs.publish }}
        CONTAIN_TESTS_INPUT_OUT: ${{ inputs.out }}
        CONTAIN_TESTS_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: exec /bin/bash -p "$GITHUB_ACTION_PATH/dist/prepare.sh"

    # The cache only saves time, so its failures cost a build and no more. dist/cache/action.yml explains the path.
    - name: Restore the build
      id: restore
      if: steps.prepare.outputs.cached != ''
      continue-on-error: true
      uses: ./../.contain-tests-cache # zizmor: ignore[self-repository] it is not in this repository
      with:
        operation: restore
        path: ${{ steps.prepare.outputs.cached }}
        key: ${{ steps.prepare.outputs.key }}

    - name: Build contain-tests
      id: build
      if: steps.prepare.outputs.key != ''
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        CONTAIN_TESTS_BINARY: ${{ steps.prepare.outputs.binary }}
        CONTAIN_TESTS_KEY: ${{ steps.prepare.outputs.key }}
        CONTAIN_TESTS_REASON: ${{ steps.prepare.outputs.reason }}
        CONTAIN_TESTS_CACHED: ${{ steps.prepare.outputs.cached }}
        CONTAIN_TESTS_RESTORED: ${{ steps.restore.outputs.hit }}
      run: exec /bin/bash -p "$GITHUB_ACTION_PATH/dist/build.sh"

    - name: Save the build
      if: steps.build.outputs.save == 'true'
      continue-on-error: true
      uses: ./../.contain-tests-cache # zizmor: ignore[self-repository] it is not in this repository
      with:
        operation: save
        path: ${{ steps.prepare.outputs.cached }}
        key: ${{ steps.prepare.outputs.key }}

    # Before the tests and apart from them, since it needs the token.
    - name: Get the reviewed policy
      id: baseline
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        CONTAIN_TESTS_BINARY: ${{ steps.prepare.outputs.binary }}
        CONTAIN_TESTS_INPUT_OUT: ${{ steps.prepare.outputs.out }}
        CONTAIN_TESTS_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        CONTAIN_TESTS_INPUT_WORKSPACE: ${{ inputs.workspace }}
        CONTAIN_TESTS_INPUT_POLICY: ${{ inputs.policy }}
        CONTAIN_TESTS_INPUT_POLICY_SOURCE: ${{ inputs.policy-source }}
        CONTAIN_TESTS_INPUT_BASELINE: ${{ inputs.baseline }}
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: exec "$CONTAIN_TESTS_BINARY" baseline

    # Once the caller's timeout-minutes are up, the runner interrupts every step here, even one with always().
    - name: Prepare for a timeout
      id: standby
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        CONTAIN_TESTS_BINARY: ${{ steps.prepare.outputs.binary }}
        CONTAIN_TESTS_FOLDER: ${{ steps.prepare.outputs.folder }}
        CONTAIN_TESTS_STARTED: ${{ steps.prepare.outputs.started }}
        CONTAIN_TESTS_INPUT_OUT: ${{ steps.prepare.outputs.out }}
        CONTAIN_TESTS_INPUT_CALLER: ${{ inputs.caller }}
        CONTAIN_TESTS_INPUT_CHECK_NAME: ${{ inputs.check-name }}
        CONTAIN_TESTS_INPUT_COMMENT: ${{ inputs.comment }}
        CONTAIN_TESTS_INPUT_PUBLISH: ${{ inputs.publish }}
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: exec "$CONTAIN_TESTS_BINARY" standby

    # The runner signals a step's first process only, hence `exec`. act, unlike the runner, exports every input.
    - name: Run the tests
      id: run
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        CONTAIN_TESTS_BINARY: ${{ steps.prepare.outputs.binary }}
        CONTAIN_TESTS_FOLDER: ${{ steps.prepare.outputs.folder }}
        CONTAIN_TESTS_DEADLINE: ${{ steps.standby.outputs.deadline }}
        CONTAIN_TESTS_INPUT_OUT: ${{ steps.prepare.outputs.out }}
        CONTAIN_TESTS_INPUT_BASELINE: ${{ steps.baseline.outputs.file }}
        CONTAIN_TESTS_INPUT_RUN: ${{ inputs.run }}
        CONTAIN_TESTS_INPUT_SHELL: ${{ inputs.shell }}
        CONTAIN_TESTS_INPUT_START: ${{ inputs.start }}
        CONTAIN_TESTS_INPUT_WAIT_FOR: ${{ inputs.wait-for }}
        CONTAIN_TESTS_INPUT_WAIT_TIMEOUT: ${{ inputs.wait-timeout }}
        CONTAIN_TESTS_INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        CONTAIN_TESTS_INPUT_WORKSPACE: ${{ inputs.workspace }}
        CONTAIN_TESTS_INPUT_POLICY: ${{ inputs.policy }}
        CONTAIN_TESTS_INPUT_NETWORK: ${{ inputs.network }}
        CONTAIN_TESTS_INPUT_ALLOW_NET: ${{ inputs.allow-net }}
        CONTAIN_TESTS_INPUT_DENY_NET: ${{ inputs.deny-net }}
        CONTAIN_TESTS_INPUT_EXPECT_NET: ${{ inputs.expect-net }}
        CONTAIN_TESTS_INPUT_DROP_NET: ${{ inputs.drop-net }}
        CONTAIN_TESTS_INPUT_EXPOSE: ${{ inputs.expose }}
        CONTAIN_TESTS_INPUT_ALLOW_HTTP: ${{ inputs.allow-http }}
        CONTAIN_TESTS_INPUT_STUB_NET: ${{ inputs.stub-net }}
        CONTAIN_TESTS_INPUT_RECORDINGS: ${{ inputs.recordings }}
        CONTAIN_TESTS_INPUT_RECORD: ${{ inputs.record }}
        CONTAIN_TESTS_INPUT_INJECT_SECRET: ${{ inputs.inject-secret }}
        CONTAIN_TESTS_INPUT_MODE: ${{ inputs.mode }}
        CONTAIN_TESTS_INPUT_ALLOW_ENV: ${{ inputs.allow-env }}
        CONTAIN_TESTS_INPUT_DENY_ENV: ${{ inputs.deny-env }}
        CONTAIN_TESTS_INPUT_ENV: ${{ inputs.env }}
        CONTAIN_TESTS_INPUT_DECOY: ${{ inputs.decoy }}
        CONTAIN_TESTS_INPUT_WORKSPACE_MODE: ${{ inputs.workspace-mode }}
        CONTAIN_TESTS_INPUT_ALLOW_READ: ${{ inputs.allow-read }}
        CONTAIN_TESTS_INPUT_ALLOW_SOCKET: ${{ inputs.allow-socket }}
        CONTAIN_TESTS_INPUT_ALLOW_WRITE: ${{ inputs.allow-write }}
        CONTAIN_TESTS_INPUT_HIDE: ${{ inputs.hide }}
        CONTAIN_TESTS_INPUT_TMP_PER_TEST: ${{ inputs.tmp-per-test }}
        CONTAIN_TESTS_INPUT_DATABASE: ${{ inputs.database }}
        CONTAIN_TESTS_INPUT_DATABASE_MODE: ${{ inputs.database-mode }}
        CONTAIN_TESTS_INPUT_DATABASE_RESET: ${{ inputs.database-reset }}
        CONTAIN_TESTS_INPUT_TIMEOUT: ${{ inputs.timeout }}
        CONTAIN_TESTS_INPUT_CPU_TIME: ${{ inputs.cpu-time }}
        CONTAIN_TESTS_INPUT_MEMORY: ${{ inputs.memory }}
        CONTAIN_TESTS_INPUT_DISK: ${{ inputs.disk }}
        CONTAIN_TESTS_INPUT_OUTPUT: ${{ inputs.output }}
        CONTAIN_TESTS_INPUT_CPUS: ${{ inputs.cpus }}
        CONTAIN_TESTS_INPUT_PROCESSES: ${{ inputs.processes }}
        CONTAIN_TESTS_INPUT_PUBLISH: ${{ inputs.publish }}
        CONTAIN_TESTS_INPUT_TESTS: ${{ inputs.tests }}
        CONTAIN_TESTS_INPUT_SECRET_NAME: ${{ inputs.secret-name }}
        CONTAIN_TESTS_INPUT_JUNIT: ${{ inputs.junit }}
        CONTAIN_TESTS_INPUT_FAIL_ON: ${{ inputs.fail-on }}
        CONTAIN_TESTS_INPUT_BACKEND: ${{ inputs.backend }}
        CONTAIN_TESTS_INPUT_IMAGE: ${{ inputs.image }}
        CONTAIN_TESTS_INPUT_DOCKER_IMAGE: ${{ inputs.docker-image }}
        CONTAIN_TESTS_INPUT_RUNTIME: ${{ inputs.runtime }}
        CONTAIN_TESTS_INPUT_KERNEL: ${{ inputs.kernel }}
        CONTAIN_TESTS_INPUT_ALLOW_EMULATION: ${{ inputs.allow-emulation }}
        CONTAIN_TESTS_INPUT_ELEVATE: ${{ inputs.elevate }}
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: |
        exec /usr/bin/env -u INPUT_GITHUB-TOKEN -u INPUT_GITHUB_TOKEN -u INPUT_DOWNLOAD-TOKEN -u INPUT_DOWNLOAD_TOKEN \
          "$CONTAIN_TESTS_BINARY" action

    # It has the token, so it runs no file of the workspace, where the tests may have left some.
    - name: Publish the result
      id: publish
      if: always() && steps.prepare.outcome == 'success' && (steps.prepare.outputs.key == '' || steps.build.outcome == 'success')
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        CONTAIN_TESTS_BINARY: ${{ steps.prepare.outputs.binary }}
        CONTAIN_TESTS_FOLDER: ${{ steps.prepare.outputs.folder }}
        CONTAIN_TESTS_RUN_OUTCOME: ${{ steps.run.outcome }}
        CONTAIN_TESTS_INPUT_CALLER: ${{ inputs.caller }}
        CONTAIN_TESTS_INPUT_OUT: ${{ steps.prepare.outputs.out }}
        CONTAIN_TESTS_INPUT_CHECK_NAME: ${{ inputs.check-name }}
        CONTAIN_TESTS_INPUT_COMMENT: ${{ inputs.comment }}
        CONTAIN_TESTS_INPUT_PUBLISH: ${{ inputs.publish }}
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: |
        trap '' INT TERM # if the time runs out now, the runner waits ten seconds more
        options=()
        if [[ ${CONTAIN_TESTS_INPUT_CHECK_NAME:-} ]]; then options+=("--check-name=$CONTAIN_TESTS_INPUT_CHECK_NAME"); fi
        if [[ ${CONTAIN_TESTS_INPUT_COMMENT:-} == [Tt]* ]]; then options+=(--comment); fi
        if [[ ${CONTAIN_TESTS_INPUT_PUBLISH:-} == [Ff]* ]]; then options+=(--no-api); fi
        if [[ $CONTAIN_TESTS_RUN_OUTCOME != success ]]; then options+=(--run-failed); fi
        exec "$CONTAIN_TESTS_BINARY" publish "${options[@]}" -- "$CONTAIN_TESTS_INPUT_OUT"
