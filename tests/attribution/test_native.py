"""Rust and Go have no hook: a test is named where that is certain from outside, and is otherwise unknown."""

from harness.job import RUST

RUST_TESTS = """\
#[cfg(test)]
mod tests {
    use std::{net::TcpStream, thread, time::Duration};
    #[test]
    fn charges() {
        let _ = TcpStream::connect("203.0.113.1:80");
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(200));
            TcpStream::connect("203.0.113.3:80")
        });
    }
    #[test]
    fn waits() {
        thread::sleep(Duration::from_millis(1000));
    }
    #[test]
    fn payments_first() {
        let _ = TcpStream::connect("203.0.113.2:80");
    }
    #[test]
    fn payments_second() {}
}
"""

GO_TESTS = """\
package shop

import ("os/exec"; "syscall"; "testing")

func TestCharge(t *testing.T) {
    socket, _ := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
    syscall.Connect(socket, &syscall.SockaddrInet4{Addr: [4]byte{203, 0, 113, 1}, Port: 80})
    exec.Command("curl", "-s", "203.0.113.2").Run()
}

func TestOther(t *testing.T) {}
"""


def places(run):
    return {found["subject"]: (found["test"], found["line"]) for found in run.findings("egress-denied")}


def crate(job):
    job.write("Cargo.toml", '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n')
    job.write("src/lib.rs", RUST_TESTS)
    job.env["PATH"] = f"{RUST}/bin:{job.env['PATH']}"


def test_cargo_test_names_a_test_only_if_its_thread_name_is_unique(job):
    crate(job)
    assert places(job.contain(["cargo", "test", "--lib", "--", "--test-threads=2"])) == {
        "203.0.113.1:80": ("src/lib.rs::tests::charges", 5),
        "203.0.113.2:80": (None, None),
        "203.0.113.3:80": ("src/lib.rs::tests::charges", 5),
    }


def test_nextest_names_every_test(job):
    crate(job)
    assert places(job.contain(["cargo", "nextest", "run"])) == {
        "203.0.113.1:80": ("src/lib.rs::tests::charges", 5),
        "203.0.113.2:80": ("src/lib.rs::tests::payments_first", 17),
    }


def test_go_names_a_test_only_if_it_runs_alone(job):
    job.write("go.mod", "module shop\n\ngo 1.22\n")
    job.write("pay/shop_test.go", GO_TESTS)
    script = "go test -vet=off -run '^TestCharge$' ./pay; sed -i 's/113, 1/113, 4/; s/113.2/113.5/' pay/*.go"
    run = job.contain(["sh", "-c", f"{script}; go test -vet=off ./pay"])
    alone = ("pay/shop_test.go::TestCharge", 5)
    unknown = {"203.0.113.4:80": (None, None), "203.0.113.5:80": (None, None)}
    assert places(run) == {"203.0.113.1:80": alone, "203.0.113.2:80": alone, **unknown}
    assert {found["process"] for found in run.findings("egress-denied")} == {"pay.test", "curl"}
