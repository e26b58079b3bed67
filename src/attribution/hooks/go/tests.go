// Package hookdeps is the hook for `go test`. It may import only what every test program has, and starts no goroutine.
package hookdeps

import (
	"context"
	"os"
	"reflect"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	_ "testing/internal/testdeps"
	"unsafe"
)

//go:linkname listed main.tests
var listed []testing.InternalTest

// A goroutine inherits its profiler labels, so an empty set of them marks those that a test has started.
//
//go:linkname labels runtime/pprof.runtime_getProfLabel
func labels() unsafe.Pointer

type test struct {
	name string
	// The function's full name, and where it is defined.
	function, file string
	line           int
	// How many tests had begun with this one, if no other was running then.
	aloneAt     int
	hasReturned bool
	isRetry     bool
}

var (
	isActive = activate()
	folder   string
	bodies   = map[string][]func(*testing.T){}

	lock    sync.Mutex
	running = map[unsafe.Pointer]*test{}
	begun   int
)

// The go command passes this flag. A test that runs its own program as a helper does not.
func activate() bool {
	return strings.Contains(strings.Join(os.Args, " "), " -test.paniconexit0") && openJournal()
}

func init() {
	if !isActive {
		return
	}
	folder, _ = syscall.Getwd()
	announceAncestors()
	for index := range listed {
		name := listed[index].Name
		bodies[name], listed[index].F = append(bodies[name], listed[index].F), run
	}
}

// The compiler marks a function of this name as a wrapper, which tracebacks and t.Helper pass over. The name is changed
// again before the link.
//
//go:linkname run runtime.deferreturn
func run(t *testing.T) {
	body := nextBody(t.Name())
	current := begin(t, body)
	body(t)
	current.hasReturned = true
}

// A package and its external tests may each have a test of one name. Each runs once in a round.
func nextBody(name string) func(*testing.T) {
	lock.Lock()
	defer lock.Unlock()
	queue := bodies[name]
	bodies[name] = append(queue[1:], queue[0])
	return queue[0]
}

func begin(t *testing.T, body func(*testing.T)) *test {
	function := runtime.FuncForPC(reflect.ValueOf(body).Pointer())
	current := &test{name: t.Name(), function: function.Name()}
	current.file, current.line = function.FileLine(function.Entry())
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels()))
	mark := labels()
	lock.Lock()
	if begun++; len(running) == 0 {
		current.aloneAt = begun
	}
	// gotestsum tries each failed test again in a process of its own.
	current.isRetry = begun == 1 && strings.Contains(strings.Join(os.Args, " "), " -test.run=^"+t.Name()+"$")
	running[mark] = current
	lock.Unlock()
	watchChildren()
	send("start", current.fields())
	// The first to be registered runs last, after the subtests.
	t.Cleanup(func() {
		lock.Lock()
		delete(running, mark)
		lock.Unlock()
		settle(func(open spawn) bool { return open.mark == mark })
		end(t, current)
	})
	return current
}

func end(t *testing.T, current *test) {
	retry := `,"is_retry":` + strconv.FormatBool(current.isRetry)
	switch {
	// A panic has not marked the test as failed yet.
	case t.Failed() || !(current.hasReturned || t.Skipped()):
		logged := ""
		if output := reflect.ValueOf(t).Elem().FieldByName("output"); output.Kind() == reflect.Slice {
			logged = string(output.Bytes())
		}
		where := frame{file: current.file, line: current.line}
		// The last line that the test logged is the likeliest to say why.
		if at := strings.LastIndex(logged, " "+base(current.file)+":"); at >= 0 {
			logged = logged[at+len(base(current.file))+2:]
			digits, rest, _ := strings.Cut(logged, ":")
			if line, failure := strconv.Atoi(digits); failure == nil {
				where.line, logged = line, rest
			}
		}
		send("end", text("outcome", "failed"), text("message", logged), current.fields(), where.fields(), retry)
	case t.Skipped():
		send("end", text("outcome", "skipped"), current.fields())
	default:
		send("end", text("outcome", "passed"), current.fields(), retry)
	}
}

func (it *test) fields() string {
	return text("test", it.name) + text("test_file", onDisk(it.file))
}

// With -trimpath a file is named by its import path. Test files lie in the folder where the program starts.
func onDisk(file string) string {
	if strings.HasPrefix(file, "/") {
		return file
	}
	return folder + "/" + base(file)
}

func base(file string) string {
	return file[strings.LastIndex(file, "/")+1:]
}
