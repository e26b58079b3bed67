"""Real test runners count the same passes and skips contained and not, with no warning."""

import pytest

from harness import NODE_MODULES
from suites.sameness import (
    cargo_counts,
    go_counts,
    install_rustup,
    jest_counts,
    printed,
    pytest_counts,
    quietly,
    same_counts,
    tap_counts,
)

PYTHON_SUITE = """
    import http.server, multiprocessing, socket, sqlite3, threading
    from multiprocessing import shared_memory

    import pytest, requests

    @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
    def test_pool(method):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]

    def test_shared_memory():
        shared_memory.SharedMemory(create=True, size=1 << 20).unlink()

    def test_own_server():
        server = http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.handle_request).start()
        assert requests.get(f"http://localhost:{server.server_port}/README.md").text == "shop\\n"

    def test_files(tmp_path):
        socket.socket(socket.AF_UNIX).bind(str(tmp_path / "s"))
        sqlite3.connect(tmp_path / "db").execute("create table t (a)")

    def test_own_name():
        assert socket.gethostbyname(socket.gethostname()).startswith("127.")

    @pytest.mark.skip
    def test_later(): ...
"""

NODE_SUITE = """
    test("own server", async () => {
      const server = http.createServer((_, reply) => reply.end("pong"));
      await new Promise((ready) => server.listen(0, ready));
      const reply = await fetch(`http://localhost:${server.address().port}`, { headers: { connection: "close" } });
      assert.equal(await reply.text(), "pong");
      server.close();
    }TIMEOUT);
    test("files", () => fs.writeFileSync(fs.mkdtempSync(os.tmpdir() + "/a") + "/b", fs.readFileSync("README.md")));
    test.skip("later", () => {});
"""
NODE_BUILT_INS = ("assert", "fs", "http", "os")


def write_node_suite(job, ending, imports, timeout=", 30000"):
    line = 'import {0} from "node:{0}";' if ending == "mjs" else 'const {0} = require("node:{0}");'
    text = imports + "".join(map(line.format, NODE_BUILT_INS)) + NODE_SUITE.replace("TIMEOUT", timeout)
    job.write("package.json", "{}")
    for name in ("cart", "order"):
        job.write(f"test/{name}.test.{ending}", text)
    (job.workspace / "node_modules").mkdir()
    for name in ("vitest", ".bin"):
        (job.workspace / "node_modules" / name).symlink_to(NODE_MODULES / name)


@pytest.mark.every_backend
def test_pytest(job, contain):
    job.write("test_shop.py", PYTHON_SUITE)
    same_counts(job, ["pytest", "-W", "error::pytest.PytestCacheWarning"], pytest_counts, (7, 0, 1), contain)


def test_pytest_with_workers_and_coverage(job):
    job.write("test_shop.py", PYTHON_SUITE)
    run = same_counts(job, ["pytest", "-n", "2", "--cov=.", "--cov-report=term"], pytest_counts, (7, 0, 1))
    assert "TOTAL" in run.stdout


def test_jest_with_workers_and_coverage(job):
    write_node_suite(job, "js", "")
    job.write("package.json", '{"scripts": {"test": "jest --maxWorkers=2 --coverage"}}')
    run = same_counts(job, ["npm", "test"], jest_counts, (4, 0, 2))
    assert "All files" in run.stdout


def test_vitest_with_a_typescript_configuration(job):
    write_node_suite(job, "mjs", 'import { test } from "vitest";')
    job.write("vitest.config.mts", "export default { test: { include: ['test/*.mjs'] as string[] } };")
    same_counts(job, ["npx", "vitest", "run"], jest_counts, (4, 0, 2))


@pytest.mark.every_backend
def test_node_test(job, contain):
    write_node_suite(job, "mjs", 'import { test } from "node:test";', timeout="")
    same_counts(job, ["node", "--test"], tap_counts, (4, 0, 2), contain)


def test_node_fetch_works_under_a_memory_cap(job):
    write_node_suite(job, "mjs", 'import { test } from "node:test";', timeout="")
    quietly(job.contain(["node", "test/cart.test.mjs"], "--memory", "512MiB"))


@pytest.mark.parametrize(("command", "passed"), [("test", 3), ("nextest run", 2)])
def test_cargo(job, command, passed):
    install_rustup(job)
    job.write("Cargo.toml", '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n')
    source = """
        /// ```
        /// shop::open();
        /// ```
        pub fn open() {}
        #[test] fn own_server() {
            let server = std::net::TcpListener::bind("localhost:0").unwrap();
            std::net::TcpStream::connect(server.local_addr().unwrap()).unwrap();
        }
        #[test] fn files() { std::fs::copy("README.md", std::env::temp_dir().join("copy")).unwrap(); }
        #[test] #[ignore] fn later() {}"""
    job.write("src/lib.rs", source)
    run = same_counts(job, ["cargo", *command.split()], cargo_counts, (passed, 0, 1))
    assert "Compiling" not in run.text


def test_go_test_with_a_warm_cache(job):
    job.write("go.mod", "module shop\n\ngo 1.22\n")
    source = """
        package shop
        import ("os"; "os/exec"; "testing")
        func TestFiles(t *testing.T) { if os.WriteFile(t.TempDir()+"/a", nil, 0o600) != nil { t.Fail() } }
        func TestChild(t *testing.T) { t.Parallel(); if exec.Command("true").Run() != nil { t.Fail() } }
        func TestLater(t *testing.T) { t.Skip() }"""
    job.write("shop_test.go", source)
    run = same_counts(job, ["go", "test", "-x", "-v", "-vet=off", "-count=1"], go_counts, (2, 0, 1))
    assert "/compile " not in run.text


def test_a_jvm_finds_the_same_world(job):
    source = """
        import java.net.*;
        import java.nio.file.*;
        public class Shop {
            public static void main(String[] words) throws Exception {
                Files.delete(Files.createTempFile("shop", ""));
                Files.writeString(Path.of(System.getProperty("user.home"), "note"), "a");
                try (var server = new ServerSocket(0)) { new Socket("localhost", server.getLocalPort()).close(); }
                System.out.println(InetAddress.getLocalHost().getHostName());
                for (var name : "user.home user.name file.encoding java.home java.io.tmpdir".split(" "))
                    System.out.println(name + "=" + System.getProperty(name));
            }
        }"""
    job.write("Shop.java", source)
    assert job.bare(["javac", "Shop.java"]).code == 0
    bare = job.bare(["java", "Shop"])
    assert "user.home=/home/runner" in bare.stdout, bare
    assert bare.stdout in printed(quietly(job.contain(["java", "Shop"], "--memory", "512MiB")))


def test_headless_chromium_renders_a_local_page(job):
    job.write("index.html", "<body><script>document.body.append('total ' + 6 * 7)</script>")
    probe = job.probe("""
        import http.server, subprocess, tempfile, threading
        server = http.server.ThreadingHTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=" + tempfile.mkdtemp()]
        page = subprocess.check_output(["chromium", *flags, "--dump-dom", f"http://localhost:{server.server_port}"])
        answer(b"total 42" in page)""")
    assert job.bare(probe).answer is True
    assert quietly(job.contain(probe)).answer is True
