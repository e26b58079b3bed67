package hookdeps

import (
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// It stands for []net.IPAddr. In a program without `net`, the two variables are nil.
type addresses []unsafe.Pointer
type resolver = func(context.Context, string, string) (addresses, error)

//go:linkname connect net.connectFunc
var connect func(int, syscall.Sockaddr) error

//go:linkname lookUp net.testHookLookupIP
var lookUp func(context.Context, resolver, string, string) (addresses, error)

const (
	imminent           = `,"imminent":true`
	firstEphemeralPort = 32768
)

var (
	started        = now()
	spentOnServers atomic.Int64
)

func init() {
	if realConnect := connect; isActive && realConnect != nil {
		connect = func(socket int, target syscall.Sockaddr) error {
			switch target := target.(type) {
			case *syscall.SockaddrInet4:
				at := target.Addr
				announce(socket, fmt.Sprintf("%d.%d.%d.%d", at[0], at[1], at[2], at[3]), target.Port, at[0] == 127)
			case *syscall.SockaddrInet6:
				host := fmt.Sprintf("%x", target.Addr[:2])
				for index := 2; index < len(target.Addr); index += 2 {
					host += fmt.Sprintf(":%x", target.Addr[index:index+2])
				}
				announce(socket, host, target.Port, target.Addr == [16]byte{15: 1})
			}
			return realConnect(socket, target)
		}
	}
	if realLookUp := lookUp; isActive && realLookUp != nil {
		lookUp = func(ctx context.Context, resolve resolver, network, host string) (addresses, error) {
			if host != "localhost" {
				send("lookup", text("host", host), imminent, origin(parse(dump(false))))
			}
			return realLookUp(ctx, resolve, network, host)
		}
	}
}

func announce(socket int, host string, port int, isLoopback bool) {
	if port == 0 {
		return
	}
	// Suites call servers of their own by the thousand. Those calls get a two-hundredth of the time.
	isLikelyOwn, began, fields := isLoopback && port >= firstEphemeralPort, now(), ""
	if !isLikelyOwn || time.Duration(spentOnServers.Load()) < 2*time.Millisecond+(began-started)/200 {
		own := parse(dump(false))
		if own.isIn("net.(*Resolver).") || own.isIn("net.srcAddrs") {
			return
		}
		fields = origin(own)
	}
	if isLikelyOwn {
		spentOnServers.Add(int64(now() - began))
	}
	send("connect", text("host", host), number("port", port), number("fd", socket), imminent, fields)
}
