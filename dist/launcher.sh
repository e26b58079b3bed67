# shellcheck shell=bash
# Finds the executable: the `binary` input, else the release that dist/checksums.txt names, else a build from source.
# Each route leaves its path in `binary`. The build is left to dist/build.sh.

# use_given PATH PRIVATE_FOLDER
use_given() {
  [[ -f $1 && -x $1 ]] || fail "The input 'binary' names $1, which is not an executable file."
  # Busybox's realpath knows no `--`.
  [[ $1 == /* ]] || set -- "./$1" "$2"
  binary=$(realpath "$1")
  # The publish step runs it with the token, so it must not be a file that `allow-write` could replace.
  if in_workspace "$binary"; then
    cp -- "$binary" "$2/contain-tests"
    binary=$2/contain-tests
  fi
}

# recorded KEY: its value in dist/checksums.txt, if any.
recorded() {
  local key value
  [[ -f ${action:?}/dist/checksums.txt ]] || return 0
  while read -r key value || [[ -n $key ]]; do
    if [[ $key == "$1" ]]; then printf '%s\n' "$value"; fi
  done <"$action/dist/checksums.txt"
}

# fetch URL FILE [HEADER]...: both programs drop Authorization when they are redirected to another host.
fetch() {
  local node headers
  printf -v headers '%s\n' "${@:3}"
  if command -v curl >/dev/null; then
    curl --disable --fail --silent --show-error --location --retry 2 --connect-timeout 10 --max-time 120 \
      --output "$2" --header @- -- "$1" <<<"$headers"
    return
  fi
  # Slim images have no curl, but the runner mounts its own Node in every container. Only some builds suit the image.
  for node in /__e/node2[4-9]*/bin/node /__e/node*/bin/node; do
    if NODE_OPTIONS='' "$node" --version &>/dev/null; then
      NODE_OPTIONS='' NODE_USE_ENV_PROXY=1 "$node" "${action:?}/dist/download.mjs" "$1" "$2" <<<"$headers"
      return
    fi
  done
  echo "contain-tests: curl is not installed." >&2
  return 1
}

# fetch_from_api ROUTE FILE TYPE
fetch_from_api() {
  fetch "$GITHUB_API_URL/$1" "$2" "Accept: $3" "Authorization: Bearer ${token:?}"
}

# fetch_private RELEASE_URL ASSET FILE: a private repository's assets are to be had only through the API.
fetch_private() {
  local id
  [[ ${token:-} =~ ^[[:graph:]]+$ && -n ${GITHUB_API_URL:-} ]] || return
  # The token is this server's, so it is of no use for another's release.
  [[ $1 =~ ^"${GITHUB_SERVER_URL:-}"/([^/]+/[^/]+)/releases/download/([^/]+)$ ]] || return
  local releases=repos/${BASH_REMATCH[1]}/releases tag=${BASH_REMATCH[2]}
  reason+=" (a private repository needs jq, and a 'download-token' that may read its contents)"
  fetch_from_api "$releases/tags/$tag" "$3" application/vnd.github+json &&
    id=$(jq --exit-status --arg name "$2" '.assets[] | select(.name == $name).id' "$3") &&
    fetch_from_api "$releases/assets/$id" "$3" application/octet-stream
}

# use_release SOURCE_DIGEST: puts it at `binary`, or sets `reason` if there is none to be had.
use_release() {
  local asset expected url stored
  asset=$(asset_name "$(uname -m)")
  expected=$(recorded "$asset")
  # An older binary would ignore inputs that were added since.
  if [[ -z $expected || $(recorded source) != "$1" ]]; then
    reason="this version of the action has no release for $(uname -m)"
    return
  fi
  # Anyone may write to the tool cache, so it is our own copy that is checked and run.
  stored=${RUNNER_TOOL_CACHE:-${RUNNER_TEMP:-/tmp}}/contain-tests/$expected
  if [[ -f $stored ]] && install -m 755 -- "$stored" "$binary" && [[ $(sha256 <"$binary") == "$expected" ]]; then
    return
  fi
  url=$(recorded url)
  reason="$url/$asset could not be downloaded"
  if ! fetch "$url/$asset" "$binary" && ! fetch_private "$url" "$asset" "$binary"; then
    rm -f -- "$binary"
    return
  fi
  reason=
  if [[ $(sha256 <"$binary") != "$expected" ]]; then
    rm -f -- "$binary"
    fail "$url/$asset does not have the SHA-256 that dist/checksums.txt records, so it was not run."
  fi
  chmod 755 "$binary"
  install -D -- "$binary" "$stored" 2>/dev/null || echo "contain-tests: cannot keep the download in ${stored%/*}."
}

# find_binary GIVEN_PATH PRIVATE_FOLDER
find_binary() {
  local digest key reason=
  if [[ -n $1 ]]; then
    use_given "$1" "$2"
    return
  fi
  binary=$2/contain-tests
  digest=$(source_digest)
  use_release "$digest"
  [[ -n $reason ]] || return 0
  key=$(build_key "$digest")
  if take_kept "$key" "$binary"; then
    echo "contain-tests: using this job's build from source, since $reason."
    return
  fi
  set_output reason "$reason"
  set_output key "$key"
  if [[ ${CONTAIN_TESTS_INPUT_CACHE:-} != [Ff]* ]] && offer_cache; then set_output cached "${cached:?}"; fi
}
