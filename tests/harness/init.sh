#!/usr/bin/env bash
# Pid 1 of the lab: gives the new namespaces a runner's file system, then runs the command.
# Usage, from scripts/lab only: init.sh SCRATCH REPOSITORY BINARY COMMAND...
set -euo pipefail
(($$ == 1)) || { echo "start the lab with scripts/lab" >&2; exit 2; }
scratch=$1 repo=$2 binary=$3
shift 3
umask 022
cd "$scratch"

# The repository and the binary may lie under a folder that is covered below, so they are staged first.
mkdir run home tmp var-tmp
chmod 1777 tmp var-tmp
mount -t tmpfs -o mode=755 run run
mkdir -p run/lab/project run/lab/bin
mount --bind -o ro "$repo" run/lab/project
install -m 755 "$binary" run/lab/bin/contain-tests

# A copy and not an overlay: the sandbox puts its own on top, and the kernel stacks only two.
cp -a /etc etc
rm -rf etc/resolv.conf etc/hosts etc/sudoers.d etc/contain-tests etc/gitconfig
mkdir -m 755 etc/sudoers.d
hostname lab-runner
printf '127.0.0.1 localhost\n::1 localhost\n127.0.1.1 lab-runner\n' >etc/hosts
printf 'nameserver 127.0.0.53\nsearch corp.internal\n' >etc/resolv.conf
printf 'passwd: files\ngroup: files\nshadow: files\nhosts: files dns\n' >etc/nsswitch.conf
printf 'Defaults env_reset, use_pty, secure_path="%s"\nroot ALL=(ALL:ALL) ALL\n@includedir /etc/sudoers.d\n' "$PATH" >etc/sudoers

# A hosted runner has a user of this name already.
touch etc/subuid etc/subgid
sed -i '/^runner:/d' etc/passwd etc/shadow etc/group etc/subuid etc/subgid
echo 'runner:x:5150:5150::/home/runner:/bin/bash' >>etc/passwd
echo 'runner:*:19000::::::' >>etc/shadow
printf 'runner:x:5150:\nlab-docker:x:5151:runner\n' >>etc/group
echo 'runner:4000000:65536' | tee -a etc/subuid >>etc/subgid

mount --no-mtab --bind etc /etc
mount --no-mtab --bind home /home
mount --no-mtab --bind tmp /tmp
mount --no-mtab --move run /run
mount --no-mtab -t tmpfs shm /dev/shm
# Under Landlock, what the tests get depends on whether anyone has a terminal.
mount --no-mtab -t devpts -o newinstance,gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount --no-mtab --bind var-tmp /var/tmp

# scripts/rust-userland names a folder with sudo-rs and uutils. sudo is setuid in the lab's own tmpfs only.
if [[ -n ${LAB_USERLAND:-} ]]; then
  install -D -m 4755 "$LAB_USERLAND/bin/sudo" /run/lab/userland/sudo
  install "$LAB_USERLAND/usr/bin/coreutils" /run/lab/userland
  for program in "$LAB_USERLAND"/usr/lib/cargo/bin/coreutils/*; do
    if [[ -e /usr/bin/${program##*/} ]]; then ln /run/lab/userland/{coreutils,"${program##*/}"}; fi
  done
  mount --no-mtab -t overlay -o lowerdir=/run/lab/userland:/usr/bin userland /usr/bin
  [[ $(/usr/bin/sudo --version 2>&1) == sudo-rs* && /usr/bin/env -ef /usr/bin/coreutils ]] ||
    { echo "sudo-rs and uutils are not in place" >&2; exit 2; }
fi

cd /run/lab/project
# Not exec: this shell stays to reap orphans.
status=0
"$@" || status=$?
exit "$status"
