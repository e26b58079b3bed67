"""The hook that is linked into Go's test programs."""

import pytest
from compiled import CHILD, OWN, ROUNDS, SHARED, TESTS, check_parallel, line_of, places, prints_the_same

from harness import HOME

GO_TEST = ["go", "test", "-vet=off"]

SHOP = """\
package shop

import ("net"; "net/http"; "os"; "os/exec"; "testing")

var jobs, done = make(chan string), make(chan bool)

func worker() {
    for target := range jobs {
        net.Dial("tcp", target) // worker
        done <- true
    }
}

func TestMain(m *testing.M) {
    if os.Getenv("HELPER") == "" { net.Dial("tcp", "203.0.113.9:80") } // main
    os.Exit(m.Run())
}

func TestCharge(t *testing.T) {
    go worker()
    http.Get("http://api.payments.example/") // get
    exec.Command("bash", "-c", ": <>/dev/tcp/203.0.113.2/80").Run() // child
    net.LookupIP("api.made-up-ending") // lookup
}

func TestRefund(t *testing.T) {
    t.Run("card", func(t *testing.T) {
        net.Dial("tcp", "[2001:db8::7]:80") // subtest
    })
    jobs <- "203.0.113.4:80"
    <-done
}

func TestSkipped(t *testing.T) { t.Skip() }

func TestFails(t *testing.T) {
    t.Log("about to")
    t.Fatal("wrong total") // fails
}

// The usual way to test an exit.
func TestExit(t *testing.T) {
    if os.Getenv("HELPER") != "" {
        os.Exit(3)
    }
    helper := exec.Command(os.Args[0], append(os.Args[1:], "-test.testlogfile=", "-test.run=TestExit")...)
    helper.Env = []string{"HELPER=1"}
    helper.Run()
}
"""


@pytest.fixture
def module(job):
    job.warm_go_cache()
    job.write("go.mod", "module shop\n\ngo 1.22\n")
    return job


@pytest.mark.every_backend(but="podman")
def test_go_names_the_test_and_the_line_and_counts(module):
    module.write("pay/shop_test.go", SHOP)
    run = module.contain([*GO_TEST, "./..."])
    charge, refund = "pay/shop_test.go::TestCharge", "pay/shop_test.go::TestRefund"
    assert places(run) == {
        "203.0.113.9:80": (None, line_of(SHOP, "// main")),
        "api.payments.example:80": (charge, line_of(SHOP, "// get")),
        "203.0.113.2:80": (charge, line_of(SHOP, "// child")),
        "api.made-up-ending": (charge, line_of(SHOP, "// lookup")),
        "[2001:db8::7]:80": (refund, line_of(SHOP, "// subtest")),
        "203.0.113.4:80": (None, line_of(SHOP, "// worker")),
    }
    assert run.report["tests"] == {"passed": 3, "failed": 1, "skipped": 1}
    (failure,) = run.findings("test-failed")
    assert (failure["line"], failure["message"]) == (line_of(SHOP, "// fails"), "TestFails failed: wrong total")


def test_go_tests_in_parallel(module):
    test = f"""
func Test{{0}}(t *testing.T) {{{{
    t.Parallel()
    for round := range {ROUNDS} {{{{
        http.Get("http://{OWN}:{{0}}") // {OWN} {{0}}.
        net.Dial("tcp", "{SHARED}:1") // {SHARED} {{0}}.
        if round < 2 {{{{ exec.Command("bash", "-c", ": <>/dev/tcp/{CHILD}/{{0}}").Output() }}}} // {CHILD} {{0}}.
    }}}}
}}}}"""
    source = 'package shop\nimport ("net"; "net/http"; "os/exec"; "testing")'
    source += "".join(test.format(number) for number in range(1, TESTS + 1))
    module.write("shop_test.go", source)
    check_parallel(module.contain([*GO_TEST, "-parallel=8"]), source)


def test_go_prints_the_same_and_keeps_its_caches(module):
    module.write("good/a_test.go", 'package good\nimport "testing"\nfunc TestGood(t *testing.T) {}\n')
    module.write(
        "unbuilt/a_test.go", 'package unbuilt\nimport _ "unsafe"\n//go:linkname f a.b\nfunc f()\nfunc init() { f() }\n'
    )
    module.write(
        "bad/a_test.go",
        """\
        //go:build own
        package bad
        import ("runtime"; "testing")
        func TestHelper(t *testing.T) {
            t.Helper()
            t.Error(runtime.NumGoroutine())
        }
        func TestPanics(t *testing.T) { panic("no") }
        """,
    )
    module.write(HOME / ".config/go/env", "GOFLAGS=-tags=other\n\nGOFLAGS=-tags=own")

    varying = r"0x[0-9a-f]+\??|[\d.]+s\b|goroutine \d+|\(cached\)"
    run, printed = prints_the_same(module, [*GO_TEST, "-p=1", "./..."], varying)
    assert "a_test.go:6: 2" in printed and "panic: no" in printed and "a.b not defined" in printed
    assert "shop/good\t(cached)" in run.stdout
    assert run.report["tests"] == {"passed": 0, "failed": 2, "skipped": 0}

    run = module.contain([*GO_TEST, "-x", "-count=1", "./bad"], env={"GOFLAGS": "-tags=own"})
    assert "/link -o" in run.text and "/compile -o" not in run.text
    assert run.report["tests"] == {"passed": 0, "failed": 2, "skipped": 0}


def test_namesakes_both_run_and_a_verbose_failure_has_its_line(module):
    inner = """\
        package a
        import "testing"
        func TestNew(t *testing.T) {
            t.Parallel()
            t.Run("card", func(t *testing.T) { t.Fatal("wrong total") })
            t.Run("cash", func(t *testing.T) { t.Log("fine") })
        }"""
    module.write("a/in_test.go", inner)
    module.write("a/out_test.go", 'package a_test\nimport "testing"\nfunc TestNew(t *testing.T) { t.Log("outer") }\n')
    run = module.contain([*GO_TEST, "-v", "./a"])
    assert (run.code, run.stdout.count("outer"), run.report["tests"]) == (
        1,
        1,
        {"passed": 1, "failed": 1, "skipped": 0},
    )
    [failure] = run.findings("test-failed")
    assert (failure["file"], failure["line"], failure["message"]) == ("a/in_test.go", 5, "TestNew failed: wrong total")


def test_a_rerun_is_flaky_and_a_second_round_is_not(module):
    source = """\
        package b
        import ("os"; "testing")
        func TestGood(t *testing.T) {}
        func TestWobbles(t *testing.T) { if os.Mkdir("/tmp/tried", 0o700) == nil { t.Fatal("first try") } }"""
    module.write("b/b_test.go", source)
    reruns = "go test -vet=off -json ./b; go test -vet=off -json '-test.run=^TestWobbles$' shop/b"
    for script in (reruns, f"({reruns}) >/dev/null"):
        run = module.contain(["sh", "-c", script])
        assert run.report["tests"] == {"passed": 2, "failed": 0, "skipped": 0, "flaky": 1}, run
    run = module.contain([*GO_TEST, "-json", "-count=2", "./b"])
    assert (run.report["tests"], len(run.findings("test-failed"))) == ({"passed": 3, "failed": 1, "skipped": 0}, 1)


def test_a_start_that_closes_no_stream_does_not_hold_up_the_next(module):
    source = """package shop
import ("os"; "slices"; "testing"; "time")
func TestStarts(t *testing.T) {
    var times []time.Duration
    for range 9 {
        t.Run("", func(t *testing.T) {
            began := time.Now()
            child, _ := os.StartProcess("/bin/true", []string{"true"}, &os.ProcAttr{})
            times = append(times, time.Since(began))
            child.Wait()
        })
    }
    if quickest := slices.Min(times[1:]); quickest > 50*time.Millisecond { t.Fatal(quickest) }
}"""
    module.write("shop_test.go", source)
    run = module.contain(GO_TEST)
    assert run.report["tests"] == {"passed": 1, "failed": 0, "skipped": 0}, run
