name: contain-tests publish
description: Post the results of a matrix's shards as one check, and fail unless all of them arrived and passed.

inputs:
  results:
    description: The folder that the shards' result folders were downloaded to.
    required: true
  shards:
    description: How many shards there must be.
    required: true
  github-token:
    description: The token that posts the check and the comment.
    default: ${{ github.token }}
  check-name:
    description: "The name of the check. Default: contain-tests, followed by what tells this use from the repository's others."
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "false"
  binary:
    description: The path of a contain-tests executable to use in place of a download or a build.
  cache:
    description: Whether to keep a build from source in the repository's Actions cache.
    default: "true"
  download-token:
    description: "The token that downloads the release, if this action's repository is private. Default: github-token."
  verbose:
    description: "true traces each step and decision in the log, as the runner's debug logging does. Default: false."
  caller:
    description: Leave this unset. Its default tells the action which leg, step and job it runs for.
    default: "[${{ toJSON(matrix) }}, ${{ toJSON(github.action) }}, ${{ toJSON(job) }}]"

outputs:
  verdict:
    description: The worst verdict of the shards, or error if one is missing or unreadable.
    value: ${{ steps.publish.outputs.verdict || 'error' }}
  violations:
    description: The number of error findings, failed tests and caps aside.
    value: ${{ steps.publish.outputs.violations || '0' }}

runs:
  using: composite
  steps:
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
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: exec /bin/bash -p "$GITHUB_ACTION_PATH/../dist/prepare.sh"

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
      run: exec /bin/bash -p "$GITHUB_ACTION_PATH/../dist/build.sh"

    - name: Save the build
      if: steps.build.outputs.save == 'true'
      continue-on-error: true
      uses: ./../.contain-tests-cache # zizmor: ignore[self-repository] it is not in this repository
      with:
        operation: save
        path: ${{ steps.prepare.outputs.cached }}
        key: ${{ steps.prepare.outputs.key }}

    - name: Publish the results
      id: publish
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        CONTAIN_TESTS_BINARY: ${{ steps.prepare.outputs.binary }}
        CONTAIN_TESTS_FOLDER: ${{ steps.prepare.outputs.folder }}
        CONTAIN_TESTS_INPUT_CALLER: ${{ inputs.caller }}
        CONTAIN_TESTS_INPUT_RESULTS: ${{ inputs.results }}
        CONTAIN_TESTS_INPUT_SHARDS: ${{ inputs.shards }}
        CONTAIN_TESTS_INPUT_CHECK_NAME: ${{ inputs.check-name }}
        CONTAIN_TESTS_INPUT_COMMENT: ${{ inputs.comment }}
        CONTAIN_TESTS_INPUT_VERBOSE: ${{ inputs.verbose }}
      run: |
        options=("--shards=$CONTAIN_TESTS_INPUT_SHARDS")
        if [[ ${CONTAIN_TESTS_INPUT_CHECK_NAME:-} ]]; then options+=("--check-name=$CONTAIN_TESTS_INPUT_CHECK_NAME"); fi
        if [[ ${CONTAIN_TESTS_INPUT_COMMENT:-} == [Tt]* ]]; then options+=(--comment); fi
        exec "$CONTAIN_TESTS_BINARY" publish "${options[@]}" -- "$CONTAIN_TESTS_INPUT_RESULTS"

    - name: Follow the verdict
      if: steps.publish.outputs.verdict != 'passed'
      shell: /bin/bash --noprofile --norc -p -euo pipefail {0}
      run: exit 1
