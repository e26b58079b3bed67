"""Rust has no hook: the test and the line are read from the stack of the thread that waits."""

import pytest
from compiled import CHILD, OWN, ROUNDS, SHARED, TESTS, check_parallel, line_of, places

from harness.job import RUST

RUST_TESTS = """\
pub fn pay(target: &str) {
    let _ = std::net::TcpStream::connect(target); // library
}
#[cfg(test)]
mod checks;
"""
CHECKS = """\
use std::{net::TcpStream, process::Command, sync::*, thread, time::Duration};
static JOBS: LazyLock<mpsc::SyncSender<&str>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::sync_channel(0);
    thread::spawn(move || jobs.iter().for_each(crate::pay)); // worker
    sender
});
#[test]
fn charges() { // charges
    LazyLock::force(&JOBS);
    crate::pay("203.0.113.1:80"); // call
    thread::spawn(|| {
        let _ = TcpStream::connect_timeout(&"203.0.113.3:80".parse().unwrap(), Duration::from_secs(9)); // thread
    }).join().unwrap();
}
#[test]
fn payments_first() { // payments
    let _ = TcpStream::connect("203.0.113.2:80"); // direct
    let _ = Command::new("bash").args(["-c", ": <>/dev/tcp/203.0.113.4/80"]).status(); // child
}
#[test]
fn payments_second() {
    thread::sleep(Duration::from_millis(100));
    JOBS.send("203.0.113.5:80").unwrap();
    JOBS.send("").unwrap();
}
"""
CHARGES, PAYMENTS = "src/checks.rs::checks::charges", "src/checks.rs::checks::payments_first"
EXPECTED = {
    "203.0.113.1:80": (CHARGES, line_of(CHECKS, "// call")),
    "203.0.113.3:80": (CHARGES, line_of(CHECKS, "// thread")),
    "203.0.113.2:80": (PAYMENTS, line_of(CHECKS, "// direct")),
    "203.0.113.4:80": (PAYMENTS, line_of(CHECKS, "// child")),
    "203.0.113.5:80": (None, line_of(RUST_TESTS, "// library")),
}


@pytest.fixture
def crate(job):
    job.write("Cargo.toml", '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n')
    job.write("src/lib.rs", RUST_TESTS)
    job.write("src/checks.rs", CHECKS)
    job.env["PATH"] = f"{RUST}/bin:{job.env['PATH']}"
    return job


@pytest.mark.every_backend(but="gvisor podman")
def test_cargo_test_names_the_test_and_the_line(crate):
    assert places(crate.contain(["cargo", "test", "--lib", "--", "--test-threads=2"])) == EXPECTED
    # The first thread then runs them all.
    assert places(crate.contain(["cargo", "test", "--lib", "--", "--test-threads=1"])) == EXPECTED


def test_nextest_names_a_workers_test_too(crate):
    worker = ("src/checks.rs::checks::payments_second", line_of(CHECKS, "// worker"))
    assert places(crate.contain(["cargo", "nextest", "run"])) == {**EXPECTED, "203.0.113.5:80": worker}


def test_without_debug_information_the_line_is_the_tests_first(crate):
    first = {CHARGES: line_of(CHECKS, "// charges"), PAYMENTS: line_of(CHECKS, "// payments"), None: None}
    run = crate.contain(["env", "CARGO_PROFILE_DEV_DEBUG=false", "cargo", "test", "--lib", "--", "--test-threads=2"])
    assert places(run) == {target: (test, first[test]) for target, (test, _) in EXPECTED.items()}


def test_cargo_tests_in_parallel(crate):
    test = f"""
#[test]
fn a_name_longer_than_a_threads_{{0}}() {{{{
    for round in 0..{ROUNDS} {{{{
        let _ = TcpStream::connect("{OWN}:{{0}}"); // {OWN} {{0}}.
        let _ = TcpStream::connect("{SHARED}:1"); // {SHARED} {{0}}.
        let script = ["-c", ": <>/dev/tcp/{CHILD}/{{0}}"];
        if round < 2 {{{{ let _ = Command::new("bash").args(script).output(); }}}} // {CHILD} {{0}}.
    }}}}
}}}}"""
    source = "use std::{net::TcpStream, process::Command};"
    source += "".join(test.format(number) for number in range(1, TESTS + 1))
    crate.write("src/checks.rs", source)
    check_parallel(crate.contain(["cargo", "test", "--lib", "--", "--test-threads=8"]), source)
