"""The agent for JUnit, under its own launchers, Maven and Gradle."""

import shlex
import subprocess

import pytest
from compiled import (
    CHILD,
    CLASSPATH,
    CONSOLE,
    CORE,
    JARS,
    OWN,
    QUICK,
    ROUNDS,
    SHARED,
    TESTS,
    check_parallel,
    line_of,
    places,
    prints_the_same,
)

from harness import HOME, PROJECT, TOOLS

FILE = "src/test/java/shop/PayTest.java"

BODY = """import java.net.*; import java.net.http.*; import java.util.concurrent.*;
public class PayTest {
    static final ExecutorService POOL = Executors.newFixedThreadPool(1, job -> {
        Thread thread = new Thread(job);
        thread.setDaemon(true);
        return thread;
    });
    static final HttpClient CLIENT = HttpClient.newHttpClient();
    static void dial(String host) {
        try { new java.net.Socket(host, 80).close(); } catch (Exception refused) {} // helper
    }
    @BEFORE public static void prepare() throws Exception {
        POOL.submit(() -> dial("203.0.113.9")).get();
    }
    @Test public void charge() throws Exception {
        try { new URL("http://api.payments.example/").openStream(); } catch (Exception refused) {} // get
        new ProcessBuilder("bash", "-c", ": <>/dev/tcp/203.0.113.2/80").start().waitFor(); // child
        try { java.net.InetAddress.getByName("api.made-up-ending"); } catch (Exception unknown) {} // lookup
    }
    @Test public void refund() throws Exception {
        POOL.submit(() -> dial("203.0.113.4")).get();
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://203.0.113.5")).build();
        try { CLIENT.send(request, HttpResponse.BodyHandlers.discarding()); } catch (Exception refused) {} // client
    }
    @Test @OFF public void waits() {}
    @Test public void assumes() { ASSUME(false); }
    @Test public void fails() {
        throw new AssertionError("wrong total"); // fails
    }
}
"""
SOURCES = {
    4: "package shop; import org.junit.*;"
    + BODY.replace("BEFORE", "BeforeClass").replace("OFF", "Ignore").replace("ASSUME", "Assume.assumeTrue"),
    5: "package shop; import org.junit.jupiter.api.*;"
    + BODY.replace("BEFORE", "BeforeAll").replace("OFF", "Disabled").replace("ASSUME", "Assumptions.assumeTrue"),
}


def compile_java(job, source):
    job.write(FILE, source)
    assert job.bare(["javac", f"-J{QUICK}", "-d", "classes", "-cp", CLASSPATH, FILE]).code == 0, job.runs[-1]


def check_shop(run):
    assert places(run) == {
        "203.0.113.9:80": (None, line_of(BODY, "// helper")),
        "api.payments.example:80": (f"{FILE}::charge", line_of(BODY, "// get")),
        "203.0.113.2:80": (f"{FILE}::charge", line_of(BODY, "// child")),
        "api.made-up-ending": (f"{FILE}::charge", line_of(BODY, "// lookup")),
        "203.0.113.4:80": (f"{FILE}::refund", line_of(BODY, "// helper")),
        "203.0.113.5:80": (f"{FILE}::refund", line_of(BODY, "// client")),
    }, run
    assert {found["process"] for found in run.findings("egress-denied")} == {"java", "bash"}
    assert run.report["tests"] == {"passed": 2, "failed": 1, "skipped": 2}
    (failure,) = run.findings("test-failed")
    assert (failure["file"], failure["line"]) == (FILE, line_of(BODY, "// fails"))
    assert "wrong total" in failure["message"]


def test_the_agent_is_what_its_source_gives(tmp_path):
    subprocess.run([PROJECT / "scripts/build-java-agent", tmp_path], check=True)
    committed = {jar.name: jar.read_bytes() for jar in (PROJECT / "src/attribution/hooks/java").glob("*.jar")}
    is_same = {jar.name: jar.read_bytes() for jar in tmp_path.iterdir()} == committed
    assert is_same, "run scripts/build-java-agent, with JDK 17"


@pytest.mark.every_backend(but="podman")
def test_junit_5_under_the_console_launcher(job):
    compile_java(job, SOURCES[5])
    check_shop(job.contain([*CONSOLE, "-c", "shop.PayTest"]))


def test_junit_4_by_itself_and_under_the_platform(job):
    compile_java(job, SOURCES[4])
    check_shop(job.contain([*CORE, "shop.PayTest"]))
    check_shop(job.contain([*CONSOLE, "-c", "shop.PayTest"]))


def test_java_prints_the_same(job):
    source = """\
        package shop; import org.junit.*;
        public class PayTest {
            @Test public void refused() throws Exception { new java.net.Socket("localhost", 1); }
            @Test public void absent() throws Exception { new ProcessBuilder("no-such-program").start(); }
            @Test public void sees() {
                for (String name : "java.home java.class.path".split(" ")) System.out.println(System.getProperty(name));
                System.out.println(PayTest.class.getResource("/META-INF/MANIFEST.MF"));
                System.out.println(Thread.getAllStackTraces().size());
            }
        }
        """
    compile_java(job, source)
    # The verifier then checks the JDK's patched classes too.
    run, printed = prints_the_same(job, ["java", "-Xverify:all", *CORE[1:], "shop.PayTest"], "Time: .*")
    assert "sun.nio.ch.Net.connect(Net.java:" in printed and "ProcessImpl.start(" in printed
    assert run.report["tests"] == {"passed": 1, "failed": 2, "skipped": 0}


@pytest.mark.parametrize(
    ("version", "artifact"), [(4, "junit:junit:4.x"), (5, "org.junit.jupiter:junit-jupiter-engine:debian")]
)
def test_junit_under_maven(job, version, artifact):
    job.write(FILE, SOURCES[version])
    subprocess.run(["cp", "-rL", "/usr/share/maven-repo", HOME / "repository"], check=False, stderr=subprocess.DEVNULL)
    (HOME / ".m2").mkdir()
    (HOME / "repository").rename(HOME / ".m2/repository")
    dependency = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format(*artifact.split(":"))
    job.write(
        "pom.xml",
        f"""<project><modelVersion>4.0.0</modelVersion><groupId>shop</groupId><artifactId>shop</artifactId>
        <version>1</version><properties><maven.compiler.source>11</maven.compiler.source>
        <maven.compiler.target>11</maven.compiler.target></properties>
        <dependencies><dependency>{dependency}</dependency></dependencies>
        <build><plugins><plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
        <plugin><artifactId>maven-surefire-plugin</artifactId><version>2.22.3</version></plugin>
        </plugins></build></project>""",
    )
    check_shop(
        job.contain(["mvn", "-B", "--offline", "compiler:testCompile", "surefire:test"], env={"MAVEN_OPTS": QUICK})
    )


def test_junit_under_gradle(job):
    job.write(FILE, SOURCES[5])
    job.write("src/test/java/shop/OldTest.java", SOURCES[4].replace("PayTest", "OldTest").replace("113.", "113.1"))
    job.write("settings.gradle", "")
    job.write(
        "build.gradle",
        f"""\
        apply plugin: 'java'
        dependencies {{ testImplementation files({JARS}) }}
        test {{ useJUnitPlatform {{ excludeEngines 'junit-vintage' }} }}
        tasks.register('old', Test) {{
            testClassesDirs = sourceSets.test.output.classesDirs
            classpath = sourceSets.test.runtimeClasspath
        }}
        """,
    )
    job.write("gradle.properties", f"org.gradle.jvmargs={QUICK}\n")
    run = job.contain([TOOLS / "conda/gradle/bin/gradle", "--offline", "--no-daemon", "--continue", "test", "old"])
    found, child = places(run), line_of(BODY, "// child")
    assert found["203.0.113.2:80"] == (f"{FILE}::charge", child), run
    assert found["203.0.113.12:80"] == ("src/test/java/shop/OldTest.java::charge", child)
    assert found["203.0.113.14:80"] == ("src/test/java/shop/OldTest.java::refund", line_of(BODY, "// helper"))
    assert run.report["tests"] == {"passed": 4, "failed": 2, "skipped": 4}


TITLED = """\
package shop; import org.junit.jupiter.api.*;
import org.junit.jupiter.params.ParameterizedTest; import org.junit.jupiter.params.provider.ValueSource;
@TestMethodOrder(MethodOrderer.MethodName.class) public class PayTest {
    static void waver(String mark) throws Exception { Assertions.assertFalse(new java.io.File(mark).createNewFile()); }
    @Test @DisplayName("pays in euro") void a() throws Exception { waver("a"); }
    @ParameterizedTest(name = "case {0}") @ValueSource(ints = {1, 2})
    void b(int n) throws Exception { if (n > 1) waver("b"); }
    @ParameterizedTest(name = "case {0}") @ValueSource(ints = {1, 2}) void c(int n) {}
    @Test @DisplayName("same") void d() { Assertions.assertNull(System.getenv("BROKEN")); }
    @Test @DisplayName("same") void e() {}
}
"""


def test_gradles_namesakes_are_no_retries(job):
    job.write(FILE, TITLED)
    job.write("settings.gradle", "")
    job.write(
        "build.gradle",
        f"apply plugin: 'java'\ndependencies {{ testImplementation files({JARS}) }}\n"
        "test { useJUnitPlatform { excludeEngines 'junit-vintage' } }",
    )
    job.write("gradle.properties", f"org.gradle.jvmargs={QUICK}\n")
    run = job.contain([TOOLS / "conda/gradle/bin/gradle", "--offline", "--no-daemon", "test"], "--env=BROKEN=1")
    assert run.report["tests"] == {"passed": 4, "failed": 3, "skipped": 0}, run


def test_gradles_retries_count_once_whatever_their_titles(job):
    """As its plugin does it: whole methods run again in a new process, and the report lists every try."""
    compile_java(job, TITLED)
    tries = ["pays in euro!", "case 1", "case 2!", "case 1", "case 2", "same", "same"]
    tries += ["pays in euro", "case 1", "case 2"]
    case = '<testcase classname="shop.PayTest" name="{}">{}</testcase>'
    cases = "".join(case.format(it.rstrip("!"), "<failure/>" * it.endswith("!")) for it in tries)
    job.write("report", f'<testsuite name="shop.PayTest">{cases}</testsuite>')
    java = shlex.join(map(str, [CONSOLE[0], "-Dorg.gradle.internal.worker.tmpdir=build/tmp/test/work", *CONSOLE[1:]]))
    again = "-m shop.PayTest#a -m 'shop.PayTest#b(int)'"
    run = job.contain(["bash", "-c", f"{java} -c shop.PayTest; {java} {again} && install -D report results/test/a.xml"])
    assert (run.code, run.report["findings"]) == (0, []), run
    assert run.report["tests"] == {"passed": 7, "failed": 0, "skipped": 0, "flaky": 2}


@pytest.mark.parametrize("version", [4, 5])
def test_junit_in_parallel(job, version):
    test = f"""
    @Test public void test{{0}}() throws Exception {{{{
        for (int round = 0; round < {ROUNDS}; round++) {{{{
            try {{{{ new URL("http://{OWN}:{{0}}").openStream(); }}}} catch (Exception no) {{{{}}}} // {OWN} {{0}}.
            try {{{{ new Socket("{SHARED}", 1); }}}} catch (Exception no) {{{{}}}} // {SHARED} {{0}}.
            ProcessBuilder child = new ProcessBuilder("bash", "-c", ": <>/dev/tcp/{CHILD}/{{0}}");
            if (round < 2) child.start().waitFor(); // {CHILD} {{0}}.
        }}}}
    }}}}"""
    source = SOURCES[version].split("\n")[0] + "public class PayTest {"
    source += "".join(test.format(number) for number in range(1, TESTS + 1))
    source += """
    public static void main(String[] none) {
        org.junit.runner.JUnitCore.runClasses(org.junit.experimental.ParallelComputer.methods(), PayTest.class);
    }}"""
    compile_java(job, source)
    settings = ["enabled=true", "mode.default=concurrent", "config.strategy=fixed", "config.fixed.parallelism=8"]
    console = [*CONSOLE, "-c", "shop.PayTest", *(f"--config=junit.jupiter.execution.parallel.{it}" for it in settings)]
    check_parallel(job.contain(console if version == 5 else ["java", QUICK, "-cp", CLASSPATH, "shop.PayTest"]), source)


def test_a_run_that_a_test_starts_is_not_counted_and_a_retry_counts_once(job):
    source = """\
        package shop; import org.junit.*; import org.junit.runner.*;
        public class PayTest {
            static int tries;
            public static class Broken { @Test public void fails() { Assert.fail(); } }
            @Test public void inside() { JUnitCore.runClasses(Broken.class); }
            @Test public void outside() throws Exception {
                String path = System.getProperty("java.class.path"), broken = Broken.class.getName();
                Process child = new ProcessBuilder("java", "-cp", path, "org.junit.runner.JUnitCore", broken).start();
                Assert.assertEquals(1, child.waitFor());
            }
            @Test public void wavers() { Assert.assertTrue(++tries > 1); }
            public static void main(String[] none) {
                JUnitCore.runClasses(PayTest.class);
                new JUnitCore().run(Request.method(PayTest.class, "wavers"));
            }
        }
        """
    compile_java(job, source)
    run = job.contain(["java", QUICK, "-cp", CLASSPATH, "shop.PayTest"])
    assert (run.report["tests"], run.findings("test-failed")) == (
        {"passed": 3, "failed": 0, "skipped": 0, "flaky": 1},
        [],
    )
