package hookdeps

import (
	"internal/poll"
	"internal/testlog"
	"os"
	"reflect"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// A child is told by its pid, which lies between the newest ones before and after its start. So starts take turns.
const usualTurn, longestTurn = 2 * time.Millisecond, 100 * time.Millisecond

type spawn struct {
	id        int
	goroutine string
	mark      unsafe.Pointer
	since     time.Duration
}

// os.StartProcess tells this logger of each program. It is an atomic.Pointer, or in older versions an atomic.Value.
// With content, this definition takes the place of the library's.
//
//go:linkname logger internal/testlog.logger
var logger = struct {
	words   [2]unsafe.Pointer
	content int
}{content: 1}

// Under testing/synctest, `time` has a fake clock.
//
//go:linkname now runtime.nanotime
func now() time.Duration

var startProcess = reflect.ValueOf(os.StartProcess).Pointer()

type watcher struct{ testlog.Interface }

type idle struct{}

func (idle) Getenv(string) {}
func (idle) Stat(string)   {}
func (idle) Open(string)   {}
func (idle) Chdir(string)  {}

var (
	watching   sync.Once
	spawnsLock sync.Mutex
	spawns     []spawn
	spawnCount int
	isSpawning atomic.Bool
)

// os/exec closes the child's ends of its streams just after the start.
func init() {
	if realClose := poll.CloseFunc; isActive {
		poll.CloseFunc = func(file int) error {
			if isSpawning.Load() && isCalledBy("os/exec.(*Cmd).Start") {
				id := parse(dump(false)).id
				settle(func(open spawn) bool { return open.goroutine == id })
			}
			return realClose(file)
		}
	}
}

// Not before the first test, since `testing` sets its own logger and panics if there is one.
func watchChildren() {
	watching.Do(func() {
		real := testlog.Logger()
		if real == nil {
			testlog.SetLogger(watcher{idle{}})
			return
		}
		var own testlog.Interface = watcher{real}
		var boxed any = &own
		if first := atomic.LoadPointer(&logger.words[0]); first == *(*unsafe.Pointer)(unsafe.Pointer(&boxed)) {
			(*atomic.Value)(unsafe.Pointer(&logger)).Store(boxed)
		} else if first != nil && *(*unsafe.Pointer)(first) == *(*unsafe.Pointer)(unsafe.Pointer(&real)) {
			atomic.StorePointer(&logger.words[0], unsafe.Pointer(&own))
		}
	})
}

func (it watcher) Open(name string) {
	it.Interface.Open(name)
	var callers [4]uintptr
	for _, caller := range callers[:runtime.Callers(2, callers[:])] {
		// Looking up a name may allocate, and tests count allocations.
		if caller-startProcess < 512 && runtime.FuncForPC(caller-1).Name() == "os.StartProcess" {
			announceChild()
			return
		}
	}
}

func isCalledBy(function string) bool {
	var callers [12]uintptr
	for _, caller := range callers[:runtime.Callers(2, callers[:])] {
		if runtime.FuncForPC(caller-1).Name() == function {
			return true
		}
	}
	return false
}

func announceChild() {
	own := parse(dump(false))
	settle(func(open spawn) bool { return open.goroutine == own.id })
	fields := origin(own)
	spawnsLock.Lock()
	for usual := usualTurn; len(spawns) > 0 && now()-spawns[len(spawns)-1].since < longestTurn; {
		last := spawns[len(spawns)-1]
		spawnsLock.Unlock()
		if age := now() - last.since; age < usual {
			syscall.Nanosleep(&syscall.Timespec{Nsec: 200_000}, nil)
		} else if usual = 2 * age; !find(dump(true), last.goroutine).isIn("os.StartProcess") {
			// A start that closes no stream has not told us of its end.
			settle(func(open spawn) bool { return open.id == last.id })
		}
		spawnsLock.Lock()
	}
	spawnCount++
	spawns = append(spawns, spawn{spawnCount, own.id, labels(), now()})
	isSpawning.Store(true)
	send("spawn", number("id", spawnCount), newestPid(), fields)
	spawnsLock.Unlock()
}

// Says that these calls are over.
func settle(isOver func(spawn) bool) {
	if !isSpawning.Load() {
		return
	}
	spawnsLock.Lock()
	var open []spawn
	for _, one := range spawns {
		if isOver(one) {
			send("spawned", number("id", one.id), newestPid())
		} else {
			open = append(open, one)
		}
	}
	spawns = open
	isSpawning.Store(len(open) > 0)
	spawnsLock.Unlock()
}

func newestPid() string {
	newest := 0
	if load := words("/proc/loadavg"); len(load) > 0 {
		newest, _ = strconv.Atoi(load[len(load)-1])
	}
	if newest == 0 {
		newest = newestListed()
	}
	return number("last_pid", newest)
}

// gVisor does not tell the last pid that it gave out. Only the living matter.
func newestListed() (newest int) {
	folder, failure := syscall.Open("/proc", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if failure != nil {
		return 0
	}
	for buffer := make([]byte, 8<<10); ; {
		length, _ := syscall.ReadDirent(folder, buffer)
		if length <= 0 {
			syscall.Close(folder)
			return newest
		}
		_, _, names := syscall.ParseDirent(buffer[:length], -1, nil)
		for _, name := range names {
			pid, _ := strconv.Atoi(name)
			newest = max(newest, pid)
		}
	}
}
