#!/bin/bash
# Usage: dist/record-release.sh DOWNLOAD_URL ASSET_FOLDER
# Writes dist/checksums.txt, through which pinning the action pins its binaries.
set -euo pipefail

url=${1:?give the address that the assets will be downloaded from}
assets=${2:?give the folder that holds the assets}
action=$(cd -- "$(dirname -- "$0")/.." && pwd -P)
# shellcheck source=dist/common.sh
source "$action/dist/common.sh"

lines=("url $url" "source $(source_digest)")
for processor in x86_64 aarch64; do
  asset=$(asset_name "$processor")
  checksum=$(sha256 <"$assets/$asset")
  lines+=("$asset $checksum")
done
printf '%s\n' "${lines[@]}" >"$action/dist/checksums.txt"
