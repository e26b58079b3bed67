# shellcheck shell=bash
# Shared by the scripts in this folder.

repo=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
# Under /opt, so that the lab's unprivileged user and the sandbox can both read it.
tools=/opt/contain-tests-tools
export repo tools

fail() {
  echo "${0##*/}: $*" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || fail "this needs root, and sudo is not installed"
    sudo "$@"
  fi
}

# Where cargo puts things for this checkout: target_directory or build_directory.
cargo_folder() {
  (cd "$repo" && cargo metadata --no-deps --format-version 1) |
    /usr/bin/python3 -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$1"
}

step() {
  printf '\n== %s\n' "$*"
  "$@"
}
