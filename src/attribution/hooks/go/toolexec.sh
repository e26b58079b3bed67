#!/bin/sh
# The go command runs its tools through this. It links the hook into test programs and changes nothing else, so every
# cached package and test result stays valid.
case $1 in */link) ;; *) exec "$@" ;; esac

# Compiles the hook to the archive member $kept.
compile_hook() {
  own=/.contain-tests/go
  set -- $own/tests.go $own/origin.go $own/journal.go $own/children.go
  # This file replaces variables of `net`, whose types no compiler checks for us.
  case $(cat "$tools"/../../../src/net/hook.go "$tools"/../../../src/net/hook_unix.go | tr -d ' \t\n') in
    *'testHookLookupIP=func(ctxcontext.Context,fnfunc(context.Context,string,string)([]IPAddr,error),networkstring,hoststring,)([]IPAddr,error)'*'connectFuncfunc(int,syscall.Sockaddr)error'*)
      set -- "$@" $own/network.go
      ;;
  esac
  grep '^packagefile ' "$packages" >"$packages.hook"
  GOGC=off "$tools/compile" -p testing/internal/hookdeps -l -dwarf=false ${shared:+"$shared"} -importcfg "$packages.hook" \
    -o "$packages.exports" -linkobj "$packages.a" "$@" || return
  # An object with no fingerprint may join any package, as the assembler's do.
  magic=$(grep -abom1 'go1[0-9][0-9]ld' "$packages.a") || return
  dd if=/dev/zero of="$packages.a" bs=1 seek=$((${magic%%:*} + 7)) count=8 conv=notrunc 2>/dev/null || return
  # The first 8 bytes begin an archive. For the name, see `run` in tests.go.
  tail -c +9 "$packages.a" | sed 's/runtime\.deferreturn/runtime.containtest/g' >"$kept.$$" && mv "$kept.$$" "$kept"
}

link_with_hook() {
  export LC_ALL=C
  tools=${1%/*} previous='' packages='' shared='' left=$#
  for word; do
    shift
    left=$((left - 1))
    case "$previous $word" in
      '-importcfg '*) packages=$word word=$word.all ;;
      *' -buildmode=pie') shared=-shared ;;
    esac
    previous=$word
    [ "$left" = 0 ] || set -- "$@" "$word"
  done
  # Once for each build of the standard library.
  library=$(grep '^packagefile testing/internal/testdeps=' "$packages") || return
  kept=/.contain-tests/run/go-$(echo "$library" | cksum | tr ' ' -)
  [ -f "$kept" ] || compile_hook || return
  # The last word is the main package. It now starts the hook in the place of a package that the hook starts in turn.
  sed 's,testing/internal/testdeps\.\.inittask,testing/internal/hookdeps..inittask,' "$word" >"$packages.main.a" || return
  cp "$packages" "$packages.all" || return
  # Only a part of `net` may name its variables.
  if net=$(grep '^packagefile net=' "$packages"); then
    cat "${net#*=}" "$kept" >"$packages.net.a" && echo "packagefile net=$packages.net.a" >>"$packages.all"
  else
    cat "$kept" >>"$packages.main.a"
  fi && "$@" "$packages.main.a"
}

# If that fails or has anything to say, the plain link says it.
case "$*" in *testing.testBinary=1*) said=$(link_with_hook "$@" 2>&1) && [ -z "$said" ] && exit ;; esac
exec "$@"
