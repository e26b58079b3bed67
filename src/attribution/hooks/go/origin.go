package hookdeps

import (
	"runtime"
	"strconv"
	"strings"
)

const largestDump = 16 << 20

type frame struct {
	function, file string
	line           int
}

type goroutine struct {
	id, parent string
	// Innermost first.
	frames  []frame
	creator frame
}

func (it frame) fields() string {
	if it.file == "" {
		return ""
	}
	return text("file", onDisk(it.file)) + number("line", it.line)
}

// Only the text of a traceback tells which goroutine started which.
func dump(all bool) string {
	for size := 16 << 10; ; size *= 4 {
		buffer := make([]byte, size)
		if length := runtime.Stack(buffer, all); length < size || size >= largestDump {
			return string(buffer[:length])
		}
	}
}

// Reads the first goroutine of a dump.
func parse(dump string) (it goroutine) {
	block, _, _ := strings.Cut(dump, "\n\n")
	lines := strings.Split(block, "\n")
	it.id, _, _ = strings.Cut(strings.TrimPrefix(lines[0], "goroutine "), " ")
	for index := 1; index < len(lines); index++ {
		place, _, _ := strings.Cut(lines[index], " +0x")
		colon := strings.LastIndex(place, ":")
		if !strings.HasPrefix(place, "\t") || colon < 0 {
			continue
		}
		found := frame{function: lines[index-1], file: place[1:colon]}
		found.line, _ = strconv.Atoi(place[colon+1:])
		if creator, isCreator := strings.CutPrefix(found.function, "created by "); isCreator {
			found.function, it.parent, _ = strings.Cut(creator, " in goroutine ")
			it.creator = found
			break
		}
		it.frames = append(it.frames, found)
	}
	return it
}

// Another goroutine in a dump of all. One that has ended has no frames.
func find(all, id string) goroutine {
	if at := strings.Index(all, "\n\ngoroutine "+id+" "); at >= 0 {
		return parse(all[at+2:])
	}
	return goroutine{}
}

func (it goroutine) isIn(prefix string) bool {
	for _, frame := range it.frames {
		if strings.HasPrefix(frame.function, prefix) {
			return true
		}
	}
	return false
}

// For a goroutine that the standard library starts for a caller: where that caller waits meanwhile.
func (it goroutine) awaitedIn() string {
	switch creator := it.creator.function; {
	case strings.HasPrefix(creator, "net/http.(*Transport).queueForDial"),
		strings.HasPrefix(creator, "net/http.(*Transport).startDialConn"):
		return "net/http.(*Transport).getConn"
	case strings.HasPrefix(creator, "net."), strings.HasPrefix(creator, "internal/singleflight."):
		return "net."
	}
	return ""
}

// The test and the line for which the current goroutine works, as fields of a message.
func origin(own goroutine) string {
	for all := ""; own.awaitedIn() != ""; {
		if all == "" {
			all = dump(true)
		}
		parent := find(all, own.parent)
		if !parent.isIn(own.awaitedIn()) {
			return ""
		}
		own = parent
	}
	lock.Lock()
	starter := running[labels()]
	isCertain := starter != nil && starter.aloneAt == begun
	lock.Unlock()

	var where frame
	isCertain = isCertain || (starter != nil && strings.HasPrefix(own.creator.function, "testing.(*T).Run"))
	for _, frame := range append(own.frames, own.creator) {
		// Any other goroutine that the test started may be a worker, and serve another test by now.
		isCertain = isCertain || (starter != nil && strings.HasPrefix(frame.function, starter.function+"."))
		isNearer := starter != nil && frame.file == starter.file && where.file != starter.file
		if isNearer || (where.file == "" && strings.HasSuffix(frame.file, "_test.go")) {
			where = frame
		}
	}
	switch {
	case isCertain && where.file == "":
		return starter.fields() + frame{file: starter.file}.fields()
	case isCertain:
		return starter.fields() + where.fields()
	case where == own.creator:
		return ""
	}
	return where.fields()
}
