"""SQLite: the tests get a snapshot, and the real file stays as it is."""

import sqlite3
from contextlib import closing

import pytest

from harness import HOME

OPTIONS = ("--database", "DATABASE_URL")
ENV = {"DATABASE_URL": "sqlite:///data/app.db"}
CLIENT = """
import os, re, sqlite3
PATH = re.search(r"/\\.contain-tests/[^?]*", os.environ["DATABASE_URL"])[0]
db = sqlite3.connect(PATH, isolation_level=None)
def sql(statement, connection=db):
    try:
        return [value for row in connection.execute(statement) for value in row]
    except sqlite3.Error:
        return "refused"
"""
DROP = CLIENT + 'answer([sql("SELECT count(*) FROM users"), sql("DROP TABLE users")])'


def seed(job, path="data/app.db", journal="delete"):
    path = job.write(path, b"")
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"""PRAGMA journal_mode = {journal}; CREATE TABLE users (id INTEGER PRIMARY KEY AUTOINCREMENT);
                             INSERT INTO users VALUES (1), (2), (3)""")
    return path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_dropped_table_survives(job, contain, journal):
    folder = seed(job, journal=journal).parent
    before = contents(folder)
    run = contain(job.probe(DROP), *OPTIONS, "--workspace-mode", "read-only", env=ENV)
    assert (run.code, run.answer) == (0, [[3], []]) and contents(folder) == before


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("sqlite:///{}", "sqlite:///{}"),
        ("sqlite://{}", "sqlite:///{}"),
        ("sqlite+aiosqlite:///../../../app.db?timeout=5", "sqlite+aiosqlite:///{}?timeout=5"),
        ("sqlite:///file:{}?uri=true", "sqlite:///file:{}?uri=true"),
        ("jdbc:sqlite:{}", "jdbc:sqlite:{}"),
        ("file:../../../app.db", "file:{}"),
        ("file://{}", "file://{}"),
    ],
)
def test_the_dialect_is_kept(job, given, expected):
    url = given.format(seed(job, HOME / "app.db"))
    code = CLIENT + 'answer([os.environ["DATABASE_URL"].replace(PATH, "{}"), sql("SELECT count(*) FROM users")])'
    assert job.contain(job.probe(code), *OPTIONS, env={"DATABASE_URL": url}).answer == [expected, [3]]


def test_the_snapshot_is_consistent_while_the_application_writes(job):
    seed(job, journal="wal")
    application = """
        import sqlite3
        db = sqlite3.connect("data/app.db", isolation_level=None, timeout=0)
        db.executescript('''PRAGMA synchronous = OFF; CREATE TABLE a AS SELECT 0 n;
            CREATE TABLE m AS SELECT zeroblob(30000000); CREATE TABLE z AS SELECT 0 n''')
        print("writing", flush=True)
        while True:
            db.executescript("BEGIN; UPDATE a SET n = n + 1; UPDATE z SET n = n + 1; COMMIT")
    """
    writer = job.start(job.probe(application)).wait_for("writing")
    code = CLIENT + 'answer(sql("SELECT a.n - z.n, a.n > 0 FROM a, z") + sql("PRAGMA integrity_check"))'
    assert job.contain(job.probe(code), *OPTIONS, env=ENV).answer == [0, 1, "ok"]
    assert writer.process.poll() is None, writer


@pytest.mark.every_backend
def test_allow_write_never_replaces_the_real_file(job):
    folder = seed(job).parent
    before = contents(folder)
    script = "for name in app.db app.db-wal app.db-journal kept; do echo x > data/$name; done"
    run = job.contain(["sh", "-c", script], *OPTIONS, "--allow-write", "data/**", env=ENV)
    assert contents(folder) == {**before, "kept": b"x\n"} and "part of a shared database" in run.text


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_read_only_cannot_write(job, contain, journal):
    seed(job, journal=journal)
    code = DROP.replace("answer([", 'answer([os.system(f"chmod 666 {PATH}") != 0, ')
    assert contain(job.probe(code), *OPTIONS, "--database-mode", "read-only", env=ENV).answer == [True, [3], "refused"]


def test_the_copy_counts_towards_the_disk_cap(job):
    with closing(sqlite3.connect(seed(job))) as db:
        db.execute("CREATE TABLE big AS SELECT zeroblob(6000000)")
    command = ["sh", "-c", "head -c 6000000 /dev/zero > /tmp/more"]
    assert job.contain(command, "--disk", "10MB").code == 0
    assert job.contain(command, *OPTIONS, "--disk", "10MB", env=ENV).subjects("limit-hit") == ["disk"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.db", "does not exist"),
        (":memory:", "--allow-env"),
        ("README.md", "not a database"),
        ("data", "not a regular file"),
        ("link.db", "a link in the checkout"),
        ("linked/outside.db", "a link in the checkout"),
    ],
)
def test_an_unusable_file_gets_a_clear_answer(job, name, cause):
    seed(job)
    (job.workspace / "link.db").symlink_to(seed(job, HOME / "outside.db"))
    (job.workspace / "linked").symlink_to(HOME)
    run = job.contain(["true"], *OPTIONS, env={"DATABASE_URL": f"sqlite:///{name}"})
    assert run.outcome == (125, "error") and cause in run.text


@pytest.mark.parametrize(("journal", "workers"), [("delete", "0"), ("wal", "0"), ("wal", "2")])
def test_each_test_starts_from_the_seed(job, journal, workers):
    seed(job, journal=journal)
    tests = """
import pytest
@pytest.fixture(scope="module", autouse=True)
def fourth_user():
    assert sql("INSERT INTO users DEFAULT VALUES") == []
@pytest.mark.parametrize("harm", ["DELETE FROM users", "DROP TABLE users", "BEGIN IMMEDIATE", "SELECT 1", "SELECT 2"])
def test_commits(harm):
    assert not db.in_transaction
    assert sql("INSERT INTO users DEFAULT VALUES") == [] and sql("SELECT max(id), count(*) FROM users") == [5, 5]
    assert sql(harm) != "refused"
"""
    job.write("test_rows.py", CLIENT + tests)
    command = ["pytest", "-q", "-n", workers, "test_rows.py"]
    run = job.contain(command, *OPTIONS, "--database-reset", "test", env=ENV)
    assert (run.code, run.report["tests"]["passed"]) == (0, 5) and "no effect" not in run.text, run
    assert job.contain(command, *OPTIONS, env=ENV).code == 1
