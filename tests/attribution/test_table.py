"""Produces the manual's table of what is attributed for each runner, and fails if the manual has another."""

from compiled import CLASSPATH, CONSOLE, CORE, QUICK

from harness import NODE_MODULES, RUST, WEB_MODULES
from harness.job import PROJECT

# Each suite's one test connects to port 1 on the line marked OWN, starts curl for port 2 on the line marked CHILD,
# and reads a stripped secret on the line marked SECRET.
PYTHON = """\
import os, socket, subprocess, unittest
class Shop(unittest.TestCase):
    def test_pay(self):
        socket.socket().connect_ex(("203.0.113.1", 1))  # OWN
        subprocess.run(["curl", "-s", "203.0.113.1:2"])  # CHILD
        os.getenv("PAYMENTS_API_KEY")  # SECRET
"""
NODE = """\
test('pay', async () => {
  await new Promise((done) => require('net').connect(1, '203.0.113.1').on('error', done)); // OWN
  require('child_process').spawnSync('curl', ['-s', '203.0.113.1:2']); // CHILD
  process.env.PAYMENTS_API_KEY; // SECRET
});
"""
RUBY = """\
require 'socket'
describe 'shop' do
  it 'can pay' do
    TCPSocket.new('203.0.113.1', 1) rescue nil # OWN
    system('curl', '-s', '203.0.113.1:2') # CHILD
    ENV['PAYMENTS_API_KEY'] # SECRET
  end
end
"""
PLAYWRIGHT = f"const {{ test }} = require('{WEB_MODULES}/@playwright/test');\n{NODE}"
RUST_TEST = """\
#[test]
fn pay() {
    let _ = std::net::TcpStream::connect("203.0.113.1:1"); // OWN
    let _ = std::process::Command::new("curl").args(["-s", "203.0.113.1:2"]).status(); // CHILD
    let _ = std::env::var("PAYMENTS_API_KEY"); // SECRET
}
"""
GO = """\
package shop
import ("net"; "os"; "os/exec"; "testing")
func TestPay(t *testing.T) {
    net.Dial("tcp", "203.0.113.1:1") // OWN
    exec.Command("curl", "-s", "203.0.113.1:2").Run() // CHILD
    os.Getenv("PAYMENTS_API_KEY") // SECRET
}
"""
JAVA = """\
public class PayTest {
    @org.junit.Test @org.junit.jupiter.api.Test public void pay() throws Exception {
        try { new java.net.Socket("203.0.113.1", 1); } catch (Exception refused) {} // OWN
        new ProcessBuilder("curl", "-s", "203.0.113.1:2").start().waitFor(); // CHILD
        System.getenv("PAYMENTS_API_KEY"); // SECRET
    }
}
"""
JAVAC = f"javac -J{QUICK} -d classes -cp {CLASSPATH} PayTest.java"
SHELL = 'exec 3<>/dev/tcp/203.0.113.1/1 # OWN\ncurl -s 203.0.113.1:2 # CHILD\necho "$PAYMENTS_API_KEY" # SECRET\n'

RUNNERS = {
    "pytest": (["pytest", "test_pay.py"], "test_pay.py", PYTHON),
    "unittest": (["python3", "-m", "unittest"], "test_pay.py", PYTHON),
    "jest": ([NODE_MODULES / ".bin/jest", "jest/"], "jest/pay.test.js", NODE),
    "vitest": ([NODE_MODULES / ".bin/vitest", "run", "--globals", "vite/"], "vite/pay.test.js", NODE),
    "node:test": (["node", "--test", "own/pay.js"], "own/pay.js", "const test = require('node:test');\n" + NODE),
    "mocha": ([WEB_MODULES / ".bin/mocha", "mocha/pay.js"], "mocha/pay.js", NODE.replace("test(", "it(")),
    "Playwright Test": ([WEB_MODULES / ".bin/playwright", "test", "web/"], "web/pay.spec.js", PLAYWRIGHT),
    "RSpec": (["rspec"], "spec/pay_spec.rb", RUBY),
    "minitest": (["ruby", "-rminitest/autorun", "pay_test.rb"], "pay_test.rb", RUBY),
    "cargo nextest": (["cargo", "nextest", "run"], "src/lib.rs", RUST_TEST),
    "cargo test": (["cargo", "test", "--lib", "--", "--test-threads=2"], "src/lib.rs", RUST_TEST),
    "go test": (["go", "test", "-vet=off", "."], "shop_test.go", GO),
    "JUnit 4": (["sh", "-c", f"{JAVAC} && {' '.join(CORE)} PayTest"], "PayTest.java", JAVA),
    "JUnit 5": (["sh", "-c", f"{JAVAC} && {' '.join(CONSOLE)} -e junit-jupiter -c PayTest"], "PayTest.java", JAVA),
    "any other": (["bash", "pay.sh"], "pay.sh", SHELL),
}
SUBJECTS = {"OWN": "203.0.113.1:1", "CHILD": "203.0.113.1:2", "SECRET": "PAYMENTS_API_KEY"}


def detail(run, source, mark):
    found = next((found for found in run.report["findings"] if found["subject"] == SUBJECTS[mark]), None)
    if found is None:
        return "not seen"
    if found["test"] is None:
        return "process" if found["process"] else "nothing"
    assert found["test"].lower().endswith("pay")
    line = source.splitlines()[found["line"] - 1]
    return "test, line" if line.endswith(mark) else "test, definition" if "pay(" in line.lower() else "a wrong line"


def test_the_manual_has_the_table(job):
    job.write("Cargo.toml", '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n')
    job.write("go.mod", "module shop\n\ngo 1.22\n")
    job.warm_go_cache()
    job.write("package.json", "{}")
    job.env["PATH"] = f"{RUST}/bin:{job.env['PATH']}"
    table = "| Runner | A connection | A child's connection | Reading a secret | Counts with no report |\n"
    table += "|---|---|---|---|---|\n"
    for name, (command, file, source) in RUNNERS.items():
        job.write(file, source)
        run = job.contain(command)
        cells = [detail(run, source, mark) for mark in SUBJECTS]
        table += f"| {name} | {' | '.join(cells)} | {'yes' if run.report['tests'] else 'no'} |\n"
    page = PROJECT / "docs/reference/attribution.md"
    assert table in page.read_text(), f"{page} should have:\n{table}"
