#!/bin/bash -p
# The action's step for when there is no release: takes what the cache restored, or else builds. It has no token.
set -euo pipefail
unset CDPATH

action=$(cd -- "${BASH_SOURCE[0]%/*}/.." && pwd -P)
# shellcheck source=dist/common.sh
source "$action/dist/common.sh"
# shellcheck source=dist/step.sh
source "$action/dist/step.sh"
# shellcheck source=dist/cache.sh
source "$action/dist/cache.sh"

binary=${CONTAIN_TESTS_BINARY:?} key=${CONTAIN_TESTS_KEY:?} reason=${CONTAIN_TESTS_REASON:?}
scratch=${binary%/*}/build

# The job's toolchain, flags, wrappers and targets are meant for its code. Only its ways to the registries apply to ours.
choose_settings() {
  local name
  settings=(RUSTUP_AUTO_INSTALL=0)
  for name in $(compgen -e); do
    case $name in
      HOME | CARGO_HOME | RUSTUP_HOME)
        is_outside_workspace "${!name}" || printf -v "$name" %s "$scratch/$name"
        ;;
      *_proxy | *_PROXY | SSL_CERT_* | CARGO_HTTP_* | CARGO_NET_* | CARGO_REGISTRIES_* | RUSTUP_DIST_SERVER) ;;
      *) continue ;;
    esac
    settings+=("$name=${!name}")
  done
}

# apart [NAME=VALUE]... COMMAND...
apart() {
  env -i "PATH=$PATH" "${settings[@]}" "$@"
}

# is_fit FOLDER: whether it holds a stable Rust that is new enough.
is_fit() {
  is_outside_workspace "$1" && [[ -x $1/cargo && -x $1/rustc ]] &&
    [[ $(apart "$1/rustc" --version 2>/dev/null) =~ ^rustc\ 1\.([0-9]+)\.[0-9]+(\ |$) ]] &&
    ((BASH_REMATCH[1] >= ${needed#1.}))
}

# Leaves its folder in `rust`. The job's own choice of toolchain stays as it is.
choose_rust() {
  local folders=() on_path name
  if command -v rustup >/dev/null; then
    while read -r name _; do
      if rust=$(apart rustup which --toolchain "$name" rustc 2>/dev/null); then folders+=("${rust%/*}"); fi
    done < <(apart rustup toolchain list)
  fi
  IFS=: read -ra on_path <<<"$PATH"
  for rust in "${folders[@]}" "${on_path[@]}"; do
    if is_fit "$rust"; then return; fi
  done
  settings+=("RUSTUP_HOME=$scratch/rustup")
  command -v rustup >/dev/null && apart rustup toolchain install "$needed" --profile minimal --no-self-update &&
    rust=$(apart rustup which --toolchain "$needed" rustc) && rust=${rust%/*}
}

build() {
  needed=$(sed -n 's/^rust-version = "\(1\.[0-9]*\).*/\1/p' "$action/Cargo.toml")
  mkdir -- "$scratch"
  # cargo and rustup look for their settings from the current folder upwards, and the action may lie in the checkout.
  cd -- "$scratch"
  choose_settings
  choose_rust ||
    fail "contain-tests must be built from source, since $reason, but Rust $needed or later is not installed, and rustup did not fetch it. Install either, and a C compiler, in an earlier step. Or use a release of the action, or set the input 'binary' to a static build."
  annotate notice "Building contain-tests from source, since $reason. This takes a few minutes."
  apart "PATH=$rust:$PATH" cargo build --release --locked --bin contain-tests \
    --manifest-path "$action/Cargo.toml" --target-dir "$scratch/target" ||
    fail "contain-tests could not be built; cargo's messages are above. It needs a C compiler."
  install -m 755 -- "$scratch/target/release/contain-tests" "$binary"
  cd /
  rm -rf -- "$scratch"
}

drop_workspace_from_path
if [[ ${CONTAIN_TESTS_RESTORED:-} == true && -f $cached && ! -L $cached ]]; then
  echo "contain-tests: using the cached build from source, since $reason."
  install -m 755 -- "$cached" "$binary"
else
  build
  # Only what this step has just built is saved, and before any test runs.
  if [[ -n ${CONTAIN_TESTS_CACHED:-} ]] && may_save && clear_cached && cp -- "$binary" "$cached"; then
    set_output save true
  fi
fi
keep "$key" "$binary"
