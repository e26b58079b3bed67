# shellcheck shell=bash
# Finds the executable: the `binary` input, else the release that dist/checksums.txt names, else a build from source.
# Each route leaves its path in `binary`.

# use_given PATH PRIVATE_FOLDER
use_given() {
  [[ -f $1 && -x $1 ]] || fail "The input 'binary' names $1, which is not an executable file."
  binary=$(realpath -- "$1")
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

# use_release CACHE SOURCE_DIGEST: leaves `binary` empty, and `reason` set, if there is none to be had.
use_release() {
  local asset expected url download
  asset=$(asset_name "$(uname -m)")
  expected=$(recorded "$asset")
  # An older binary would ignore inputs that were added since.
  if [[ -z $expected || $(recorded source) != "$2" ]]; then
    reason="this version of the action has no release for $(uname -m)"
    return
  fi
  if [[ ! -x $1/$asset || $(sha256 <"$1/$asset") != "$expected" ]]; then
    url=$(recorded url)/$asset
    download=$(mktemp "$1/download.XXXXXX")
    if ! curl --disable --fail --silent --show-error --location --retry 2 --connect-timeout 10 --max-time 120 \
      --output "$download" -- "$url"; then
      rm -f -- "$download"
      reason="$url could not be downloaded with curl"
      return
    fi
    if [[ $(sha256 <"$download") != "$expected" ]]; then
      rm -f -- "$download"
      fail "$url does not have the SHA-256 that dist/checksums.txt records, so it was not run."
    fi
    chmod 755 "$download"
    mv -f -- "$download" "$1/$asset"
  fi
  binary=$1/$asset
}

# use_source CACHE PRIVATE_FOLDER
use_source() {
  binary=$1/contain-tests
  if [[ -x $binary ]]; then
    echo "contain-tests: using the cached build from source, since $reason."
    return
  fi
  command -v cargo >/dev/null ||
    fail "contain-tests must be built from source, since $reason, but cargo is not installed. Install Rust in an earlier step, or set the input 'binary'."
  annotate notice "Building contain-tests from source, since $reason. This takes a few minutes; the result is kept in $1."
  # cargo and rustup look for their settings from the current folder upwards.
  # The job's own flags and target are meant for its code, not for ours.
  (
    cd "$action" &&
      unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_RUSTFLAGS CARGO_BUILD_TARGET RUSTC_WRAPPER RUSTC_WORKSPACE_WRAPPER &&
      cargo build --release --locked --bin contain-tests --target-dir "$2/target"
  ) || fail "contain-tests could not be built; cargo's messages are above. It needs a C compiler and the Rust version in its Cargo.toml."
  # Another job on this machine may be looking at the cache.
  local staged
  staged=$(mktemp "$1/build.XXXXXX")
  install -m 755 -- "$2/target/release/contain-tests" "$staged"
  mv -f -- "$staged" "$binary"
  rm -rf -- "$2/target"
}

# find_binary GIVEN_PATH PRIVATE_FOLDER
find_binary() {
  local digest cache reason=
  binary=
  if [[ -n $1 ]]; then
    use_given "$1" "$2"
    return
  fi
  digest=$(source_digest)
  cache=contain-tests/$(uname -m)-$digest
  if [[ -n ${RUNNER_TOOL_CACHE:-} ]] && mkdir -p -- "$RUNNER_TOOL_CACHE/$cache" 2>/dev/null; then
    cache=$RUNNER_TOOL_CACHE/$cache
  else
    cache=${2%/*}/$cache
    mkdir -p -- "$cache"
  fi
  use_release "$cache" "$digest"
  if [[ -z $binary ]]; then use_source "$cache" "$2"; fi
}
