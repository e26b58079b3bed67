#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first program: mounts the host's files as the root, with a disk of its own for the lab.
set -eu
/bin/busybox --install -s /bin
while read -r module; do insmod "/$module"; done </modules

shared() {
  mkdir -p "$2"
  mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}

# No overlay on top: the sandbox puts its own there, and the kernel stacks only two.
shared machine /new ro,cache=loose
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs dev /new/dev
mount -t tmpfs -o mode=755 run /new/run
mount -t tmpfs tmp /new/tmp
mount -t ext4 /new/dev/vda /new/var/tmp
chmod 1777 /new/var/tmp
shared project /new/run/guest/project ro,cache=loose
shared exchange /new/run/guest/exchange rw
exec switch_root /new /bin/bash /run/guest/project/tests/guest/system.sh
