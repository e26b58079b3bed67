#!/usr/bin/env bash
# The guest's pid 1: arranges what systemd would on a hosted runner, runs the lab, and powers off.
set -euo pipefail
(($$ == 1)) || { echo "start the guest with scripts/guest" >&2; exit 2; }
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
exchange=/run/guest/exchange kit='' slowdown=''
# shellcheck source=/dev/null
source "$exchange/settings"

mkdir /dev/pts /dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t tracefs tracefs /sys/kernel/tracing
mount --make-rshared /
ulimit -Hn 524288

# Modules load on demand, as on a real machine.
printf '#!/bin/bash\nexec -a modprobe %q -C /dev/null -d %q "$@"\n' "$kit/bin/kmod" "$kit" >/run/guest/modprobe
chmod +x /run/guest/modprobe
echo /run/guest/modprobe >/proc/sys/kernel/modprobe

if grep -qw svm /proc/cpuinfo; then /run/guest/modprobe kvm_amd && chmod 666 /dev/kvm; fi

# The runner is a service: a leaf under a slice that passes the controllers down.
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /sys/fs/cgroup
slice=/sys/fs/cgroup/system.slice
mkdir -p "$slice/runner.service"
for group in /sys/fs/cgroup "$slice"; do echo "+cpu +memory +pids" >"$group/cgroup.subtree_control"; done
echo $$ >"$slice/runner.service/cgroup.procs"

mapfile -d '' arguments <"$exchange/arguments"
stty -F /dev/ttyS1 -opost
status=0
{
  echo "Guest: Linux $(uname -r), cgroup $(</proc/self/cgroup)"
  CONTAIN_TESTS=$exchange/contain-tests LAB_SLOWDOWN=$slowdown /run/guest/project/scripts/lab \
    -p no:xdist -p no:pytest_cov "${arguments[@]}"
} </dev/null 2>&1 | cat >/dev/ttyS1 || status=$?
echo "$status" >"$exchange/status"
exec "$kit/bin/busybox" reboot -f
