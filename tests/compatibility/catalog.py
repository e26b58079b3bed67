"""The public suites, and how each is run."""

from functools import partial

from compatibility.counts import junit_counts, mocha_counts, prove_counts, ruby_counts, unittest_counts
from compatibility.suite import Suite
from suites.sameness import cargo_counts, go_counts, pytest_counts, tap_counts

python = partial(Suite, "Python", parse=pytest_counts)
javascript = partial(Suite, "JavaScript", parse=tap_counts)
rust = partial(Suite, "Rust", parse=cargo_counts)
ruby = partial(Suite, "Ruby", parse=ruby_counts)
perl = partial(Suite, "Perl", parse=prove_counts)


def go(package, flags="", **more):
    command = f"go test -short -v -count=1 -vet=off {flags}{package}"
    return Suite("Go", package, "1.26.3", command, go_counts, **more)


def java(name, version, selection, tests, encoding="utf-8"):
    """Compiles these tests into target/test-classes, beside a jar whose manifest leads to JUnit."""
    libraries = ":".join(f"/usr/share/java/{jar}.jar" for jar in ("junit-platform-console-standalone", "commons-lang3"))
    build = f"""
        mkdir -p target/test-classes
        cp -R src/*/resources/. target/test-classes
        javac -nowarn -proc:none -encoding {encoding} -d target/test-classes -sourcepath src/main/java:src/test/java \\
          -cp {libraries}:/usr/share/java/junit4.jar:/usr/share/java/hamcrest.jar {tests}
        echo "-cp target/test-classes:{libraries} org.junit.platform.console.ConsoleLauncher" >junit"""
    command = f"java @junit --scan-classpath target/test-classes -n '{selection}'"
    return Suite("Java", name, version, command, junit_counts, ("junit4", "junit5", "libcommons-lang3-java"), build)


FLASK = python("flask", "3.1.0", "pytest tests", needs=("asgiref", "python-dotenv", "click==8.1.8"))
# The others expect the JSON errors of an older Node.
EXPRESS = javascript(
    "node-express", "4.18.2+~4.17.14-1", "node node_modules/mocha/bin/mocha.js -r test/support/env -R dot -i -f strict",
    needs=("mocha@10.0.0", "supertest@6.3.0", "after@0.8.2", "cookie-parser@1.4.6", "morgan@1.10.0"),
    parse=mocha_counts, is_from_debian=True)  # fmt: skip
HASHIE = ruby("ruby-hashie", "5.0.0-2", "env -u CI rspec spec/hashie", needs=("ruby-rspec-pending-for",))
MUSTACHE = ruby("ruby-mustache", "1.1.1-2", "ruby -Ilib -e 'Dir[%(./test/*_test.rb)].each { require _1 }'")
COMMONS_IO = java("commons-io", "2.11.0-2", ".*(File|Path).*Test.*",
                  "src/test/java/org/apache/commons/io/{File*,file/*}.java", encoding="iso-8859-1")  # fmt: skip
GO_NET = go("net", "-skip MultiPathTCP ")
SUITES = [
    python("click", "8.1.8", "pytest tests"),
    FLASK,
    python("jinja2", "3.1.6", "pytest tests", needs=("trio",)),
    python("joblib", "1.4.2", "pytest joblib/test/test_parallel.py -k nested"),
    # Outside, test_disk_partitions_mocked expects the disks of GitHub's own runners.
    python("psutil", "7.0.0", "pytest psutil/tests -k 'not memleaks and not partitions_mocked'",
           needs=("setuptools",), build="python setup.py -q build_ext --inplace"),
    # The others wait for half a minute, or hold a certificate that has expired.
    python("requests", "2.32.3", "pytest tests/test_requests.py -k 'not (read_timeout or stream_timeout or mtls)'",
           needs=("pytest-httpbin==2.1.0", "httpbin==0.10.2", "trustme", "PySocks"),
           options="--expect-net doesnotexist.google.com --drop-net 10.255.255.1"),
    python("werkzeug", "3.1.3", "pytest tests",
           needs=("pytest-timeout", "cryptography", "greenlet", "watchdog", "ephemeral-port-reserve", "cffi")),
    python("gunicorn", "23.0.0", "pytest tests", needs=("pytest-cov", "gevent", "eventlet"), is_application=True),
    python("mkdocs", "1.6.1", "python -m unittest discover -s mkdocs -t . -p '*tests.py'", parse=unittest_counts,
           needs=("babel", "click==8.1.8"), build="mkdir docs && touch mkdocs.yml", is_application=True),
    python("supervisor", "4.2.5", "pytest supervisor/tests", is_application=True),
    javascript("qs", "6.13.0", "npx tape 'test/*.js'", needs=(
        "tape@5.9.0", "es-value-fixtures@1.4.2", "for-each@0.3.3", "has-override-mistake@1.0.1", "has-symbols@1.0.3",
        "has-property-descriptors@1.0.2", "iconv-lite@0.5.2", "mock-property@1.1.0", "object-inspect@1.13.2",
        "safer-buffer@2.1.2")),
    javascript("minimist", "1.2.8", "npx tape 'test/*.js'", needs=("tape@5.9.0",)),
    javascript("@fastify/cors", "11.0.1", "node --test", needs=("fastify@5.3.3", "cors@2.8.5")),
    EXPRESS,
    rust("semver", "1.0.26", "cargo test --tests"),
    rust("tempfile", "3.14.0", "cargo test --tests"),
    rust("walkdir", "2.5.0", "cargo test --lib"),
    GO_NET,
    go("net/http/httputil"),
    go("os"),
    go("os/exec"),
    go("os/signal"),
    COMMONS_IO,
    java("libcommons-codec-java", "1.15-1", ".*(language|net).*Test", "$(find src/*/java -name '*.java')"),
    HASHIE,
    MUSTACHE,
    perl("ack", "3.6.0-1", "prove -bv t/ack-[a-h]*.t", needs=("libfile-next-perl", "libio-pty-perl"),
         build="perl Makefile.PL && make", is_application=True),
    perl("libimage-exiftool-perl", "12.57+dfsg-1", "prove -lv t/[I-P]*.t", is_application=True),
    perl("libpath-tiny-perl", "0.144-1", "prove -lv t"),
]  # fmt: skip
