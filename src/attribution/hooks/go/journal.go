package hookdeps

import (
	"os"
	"strconv"
	"strings"
	"syscall"
)

const longestText = 2000

var journal = -1

func openJournal() bool {
	const flags = syscall.O_WRONLY | syscall.O_APPEND | syscall.O_CLOEXEC
	journal, _ = syscall.Open("/.contain-tests/run/journal", flags, 0)
	return journal >= 0
}

// Each field is made by `text` or `number`. A test program need not contain encoding/json.
func send(op string, fields ...string) {
	line := `{"pid":` + strconv.Itoa(os.Getpid()) + text("op", op) + `,"is_concurrent":true` + strings.Join(fields, "") + "}\n"
	syscall.Write(journal, []byte(line))
}

func text(key, value string) string {
	if value == "" {
		return ""
	}
	var quoted strings.Builder
	for _, letter := range value {
		switch {
		case quoted.Len() > longestText:
		case letter < ' ' || letter == '"' || letter == '\\':
			quoted.WriteString(`\u` + strconv.FormatInt(0x10000+int64(letter), 16)[1:])
		default:
			quoted.WriteRune(letter)
		}
	}
	return `,"` + key + `":"` + quoted.String() + `"`
}

func number(key string, value int) string {
	if value <= 0 {
		return ""
	}
	return `,"` + key + `":` + strconv.Itoa(value)
}

// The words of a file in /proc. Through `os`, the read would become part of the test cache's key.
func words(path string) []string {
	file, failure := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if failure != nil {
		return nil
	}
	var buffer [256]byte
	length, failure := syscall.Read(file, buffer[:])
	syscall.Close(file)
	if failure != nil {
		return nil
	}
	content := string(buffer[:length])
	return strings.Fields(content[strings.LastIndex(content, ")")+1:])
}

func announceAncestors() {
	var ancestors []string
	for pid := strconv.Itoa(os.Getppid()); pid != "0" && len(ancestors) < 32; {
		ancestors = append(ancestors, pid)
		status := words("/proc/" + pid + "/stat")
		if len(status) < 2 {
			break
		}
		pid = status[1]
	}
	send("lineage", `,"ancestors":[`+strings.Join(ancestors, ",")+"]")
}
