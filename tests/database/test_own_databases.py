"""PostgreSQL: the tests create and drop databases of their own, reach no other, and leave none behind."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import SECRET, wait_until
from harness.databases import PASSWORD

CLIENT = """
import psycopg2, time, urllib.parse
COPY = urllib.parse.urlsplit(os.environ["DATABASE_URL"]).path[1:]
def connect(database):
    connection = psycopg2.connect(os.environ["DATABASE_URL"], dbname=database)
    connection.autocommit = True
    return connection
def sql(database, statement):
    try:
        connection = connect(database.replace("COPY", COPY))
    except psycopg2.Error as error:
        return "denied" if "tests may not" in str(error) else str(error).rpartition("FATAL:")[2].strip()
    try:
        cursor = connection.cursor()
        cursor.execute(statement.replace("COPY", COPY))
        return cursor.fetchone()[0] if cursor.description else "done"
    except psycopg2.Error as error:
        return error.pgcode
    finally:
        connection.close()
"""
DATABASE, COUNT = ("--database", "DATABASE_URL"), "SELECT count(*) FROM users"
NO_RIGHT, NO_TABLE, DUPLICATE, NO_DATABASE, IN_USE = "42501", "42P01", "42P04", "3D000", "55006"


@pytest.fixture
def start(job, postgres):
    """Each step is a database, a statement, and the value or the error that it must give."""

    def launch(steps, *options, url=None, then=""):
        probe = job.probe(f"{CLIENT}answer([[*it[:2], sql(*it[:2])] for it in {steps!r}])\n{then}")
        return job.launch(probe, *DATABASE, *options, env={"DATABASE_URL": url or postgres.url()})

    return launch


@pytest.fixture
def check(start, postgres):
    def run_and_compare(steps, *options, denied=(), **how):
        before = postgres.names()
        run = start(steps, *options, **how).wait()
        assert [tuple(step) for step in run.answer] == steps, run
        assert (run.code, set(run.subjects("database-denied"))) == (123 if denied else 0, set(denied)), run
        assert postgres.names() == before and SECRET not in run.everything
        return run

    return run_and_compare


def test_djangos_runner_in_parallel(job, postgres):
    job.write(
        "settings.py",
        """\
        import os, urllib.parse
        url = urllib.parse.urlsplit(os.environ["DATABASE_URL"])
        DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "USER": url.username,
            "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port, "TEST": {"NAME": "test_shop"}}}
        INSTALLED_APPS = ["django.contrib.contenttypes"]
        """,
    )
    job.write(
        "test_types.py",
        """\
        from django.contrib.contenttypes.models import ContentType
        from django.test import TestCase
        class One(TestCase):
            def test_migrated(self):
                self.assertEqual(ContentType.objects.count(), 1)
        class Two(One):
            pass
        """,
    )
    postgres.sql("CREATE DATABASE test_shop_1")
    command, before = ["python3", "-m", "django", "test", "--settings=settings", "--parallel=2"], postgres.names()
    runs = [job.launch(command, *DATABASE, env={"DATABASE_URL": postgres.url()}) for _ in range(2)]
    for run in runs:
        assert run.wait().code == 0 and "Ran 2 tests" in run.text, run
    assert postgres.names() == before


@pytest.mark.parametrize(("user", "query"), [("postgres", "?sslmode=disable"), ("app", "?sslmode=require")])
def test_what_rails_and_prisma_send(check, postgres, user, query):
    postgres.sql(f"CREATE ROLE app LOGIN CREATEDB CREATEROLE PASSWORD '{PASSWORD}'; ALTER TABLE users OWNER TO app")
    shadow = "prisma_migrate_shadow_db_77b90cda-53ed-473c-90a5-b7897bd93a1c"
    steps = [
        ("COPY", f'CREATE DATABASE "{shadow}"', "done"),
        (shadow, "CREATE TABLE users ()", "done"),
        ("COPY", f'DROP DATABASE IF EXISTS "{shadow}" WITH (FORCE)', "done"),
        (shadow, COUNT, f'database "{shadow}" does not exist'),
        # `migrate reset`, under Prisma's lock.
        ("COPY", 'SELECT pg_advisory_lock(72707369); DROP SCHEMA "public" CASCADE; CREATE SCHEMA "public"', "done"),
        ("COPY", 'CREATE TABLE "_prisma_migrations" (); ALTER TABLE "_prisma_migrations" DISABLE TRIGGER ALL', "done"),
    ]
    # `db:test:prepare` purges the very database in the URL, and then each worker its own.
    for name in "COPY", "COPY", "COPY-0":
        steps += [
            ("postgres", f'DROP DATABASE IF EXISTS "{name}"', "done"),
            ("postgres", f"CREATE DATABASE \"{name}\" ENCODING = 'utf8' /*application='Shop'*/", "done"),
            (name, COUNT, NO_TABLE),
            (name, "CREATE TABLE users ()", "done"),
        ]
    check(steps, url=postgres.url(user=user) + query)


KEYS = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (a int REFERENCES a)"
# As Rails 7 and 8 verify fixtures. The distribution's ActiveRecord is older.
VERIFY = """
do $$ declare r record; BEGIN
FOR r IN (SELECT FORMAT(
    'UPDATE %spg_constraint SET convalidated=false WHERE conname = ''%%1$I'';
     ALTER TABLE %%2$I VALIDATE CONSTRAINT %%1$I;',
    constraint_name, table_name) AS it FROM information_schema.table_constraints WHERE constraint_type = 'FOREIGN KEY')
LOOP EXECUTE (r.it); END LOOP; END; $$;
"""
UNVALIDATE_ALL = """SELECT contain_tests_unvalidate(oid) FROM pg_constraint;
                    SELECT count(*) FROM pg_constraint WHERE NOT convalidated"""
ORPHAN, DANGLING = "INSERT INTO b VALUES (7)", "23503"


def test_activerecords_fixtures_with_foreign_keys(job, postgres):
    job.write("fixtures/authors.yml", "ann:\n  book: tale\n")
    job.write("fixtures/books.yml", "tale:\n  author: ann\n")
    job.write(
        "load.rb",
        """\
        require "active_record"
        require "active_record/fixtures"
        class Author < ActiveRecord::Base; belongs_to :book; end
        class Book < ActiveRecord::Base; belongs_to :author; end
        ActiveRecord::Base.establish_connection
        ActiveRecord::Base.connection.create_database("worker")
        [ENV["DATABASE_URL"], ENV["DATABASE_URL"].sub(/\\w+$/, "worker")].each do |url|
          ActiveRecord::Base.establish_connection(url)
          db = ActiveRecord::Base.connection
          # Enough that their names fill more than the gate's buffer.
          150.times { |n| db.create_table("filler_#{n}_#{"x" * 30}") }
          db.create_table(:authors) { |t| t.references :book }
          db.create_table(:books) { |t| t.references :author, foreign_key: true }
          db.add_foreign_key :authors, :books
          ActiveRecord::FixtureSet.reset_cache
          ActiveRecord::FixtureSet.create_fixtures("fixtures", %w[authors books], authors: Author, books: Book)
          orphan = Book.create(author_id: 7) rescue $!
          puts "#{Author.first.book.author == Author.first} #{orphan.class}"
        end
        """,
    )
    run = job.contain(["ruby", "load.rb"], *DATABASE, env={"DATABASE_URL": postgres.url()})
    assert (run.code, run.text.count("true ActiveRecord::InvalidForeignKey")) == (0, 2), run


def test_foreign_keys_are_turned_off_and_verified(check, postgres):
    postgres.sql(KEYS)
    steps = [("postgres", "CREATE DATABASE clone TEMPLATE COPY", "done")]
    steps += [("clone", "CREATE DATABASE second TEMPLATE template0", "done"), ("second", KEYS, "done")]
    steps += [("postgres", "CREATE DATABASE third TEMPLATE second", "done")]
    for name, schema in ("COPY", "pg_catalog."), ("clone", ""), ("third", ""):
        steps += [
            (name, VERIFY % schema, "done"),
            (name, "BEGIN; ALTER TABLE b DISABLE TRIGGER ALL; ROLLBACK; " + ORPHAN, DANGLING),
            (
                name,
                f"alter table only public.B disable trigger all; {ORPHAN}; ALTER TABLE b ENABLE TRIGGER ALL",
                "done",
            ),
            (name, ORPHAN, DANGLING),
            (name, VERIFY % schema, DANGLING),
            (name, f"SET session_replication_role = 'replica'; {ORPHAN}; SELECT count(*) FROM b", 2),
        ]
    text = "; ALTER TABLE b DISABLE TRIGGER ALL;"
    steps += [
        ("COPY", f"SELECT '{text}'", text),
        ("COPY", "ALTER TABLE c DISABLE TRIGGER ALL", NO_TABLE),
        ("COPY", "ALTER TABLE IF EXISTS c DISABLE TRIGGER ALL", "done"),
    ]
    check(steps)
    assert postgres.sql("TABLE b") == postgres.sql("TABLE pg_parameter_acl") == []


def test_that_gives_no_other_right_of_a_superuser(check, postgres):
    postgres.sql(KEYS)
    check(
        [
            ("COPY", "SHOW is_superuser", "off"),
            ("COPY", "SET session_preload_libraries = ''", NO_RIGHT),
            ("COPY", "UPDATE pg_constraint SET convalidated=false WHERE true", NO_RIGHT),
            ("COPY", "DROP PROCEDURE contain_tests_switch_triggers", NO_RIGHT),
            ("COPY", UNVALIDATE_ALL, 1),
        ]
    )


def test_an_account_that_is_no_superuser_lends_no_such_right(check, postgres):
    postgres.sql(f"CREATE ROLE app LOGIN CREATEDB CREATEROLE PASSWORD '{PASSWORD}'; {KEYS}")
    postgres.sql("GRANT SELECT ON ALL TABLES IN SCHEMA public TO app; GRANT SELECT ON users_id_seq TO app")
    steps = [
        ("COPY", "ALTER TABLE b DISABLE TRIGGER ALL", NO_RIGHT),
        ("COPY", "SET session_replication_role = replica", NO_RIGHT),
        ("COPY", "ALTER TABLE users DISABLE TRIGGER ALL", "done"),
    ]
    check(steps, url=postgres.url(user="app"))


def test_a_login_to_postgres_goes_to_the_copy_even_if_that_is_the_shared_database(check, postgres):
    postgres.sql("CREATE TABLE users AS SELECT 1", "postgres")
    try:
        steps = [("postgres", "INSERT INTO users VALUES (2)", "done"), ("COPY", COUNT, 2)]
        check(steps, url=postgres.url("postgres"))
        assert postgres.sql(COUNT, "postgres") == [(1,)]
    finally:
        postgres.sql("DROP TABLE users", "postgres")


def test_names_options_and_errors_are_the_servers(check):
    odd, long = "host=a 'b\\ \"é", "x" * 70
    quoted = '"' + odd.replace('"', '""') + '"'
    options = "SELECT concat_ws(' ', encoding, datconnlimit, datistemplate) FROM pg_database WHERE datname = 'a'"
    check(
        [
            ("postgres", f"CREATE DATABASE {quoted} TEMPLATE COPY", "done"),
            (odd, COUNT, 3),
            (odd, f"CREATE DATABASE {long} TEMPLATE {quoted}", "done"),
            (long, COUNT, 3),
            ("COPY", f"CREATE DATABASE {quoted}", DUPLICATE),
            ("COPY", "CREATE DATABASE shared", DUPLICATE),
            ("COPY", "CREATE DATABASE a ENCODING 'none'", "42704"),
            ("COPY", "CREATE DATABASE a TABLESPACE fast", "0A000"),
            ("COPY", "CREATE DATABASE a TEMPLATE b", NO_DATABASE),
            ("COPY", "DROP DATABASE a", NO_DATABASE),
            (
                "COPY",
                "create database A owner postgres encoding 0 locale 'C' connection limit 5 is_template on",
                "done",
            ),
            ("COPY", options, "0 5 t"),
            ("a", "DROP DATABASE a", IN_USE),
        ]
    )


def test_no_other_database_is_reached(check, postgres):
    postgres.sql("CREATE DATABASE pattern IS_TEMPLATE true")
    postgres.sql("CREATE TABLE users ()", "template1")
    steps = [(name, COUNT, "denied") for name in ("shared", "pattern", "template1")]
    statements = [
        *("CREATE DATABASE a TEMPLATE shared", "CREATE DATABASE a TEMPLATE pattern", "DROP DATABASE IF EXISTS shared"),
        *("ALTER DATABASE shared RENAME TO a", "DROP DATABASE postgres"),
        # The gate does not read these, so the server refuses them.
        *('CREATE DATABASE U&"a" TEMPLATE pattern', 'DROP DATABASE U&"shared"', "CREATE DATABASE a" + " " * 5000),
    ]
    steps += [("postgres", statement, NO_RIGHT) for statement in statements]
    steps += [("postgres", "CREATE DATABASE a TEMPLATE template1", "done"), ("a", COUNT, NO_TABLE)]
    steps += [("postgres", "ALTER DATABASE a RENAME TO b", NO_RIGHT)]
    try:
        check(steps, denied=["shared", "pattern", "template1", "postgres"])
    finally:
        postgres.sql("DROP TABLE users", "template1")
        postgres.sql("ALTER DATABASE pattern IS_TEMPLATE false")


def test_read_only_mode_gives_no_databases(check):
    steps = [("shared", "CREATE DATABASE a", "25006"), ("postgres", COUNT, "denied")]
    steps += [("shared", "SET session_replication_role = replica", NO_RIGHT)]
    check(steps, "--database-mode", "read-only", denied=["postgres"])


def test_runs_share_a_name_and_a_killed_ones_databases_are_swept(start, check, postgres):
    before = postgres.names()
    steps = [("postgres", "CREATE DATABASE test_shop TEMPLATE COPY", "done"), ("test_shop", COUNT, 3)]
    first = start(steps, then="time.sleep(60)").wait_for("ANSWER")
    check(
        [
            ("postgres", "DROP DATABASE IF EXISTS test_shop WITH (FORCE)", "done"),
            ("postgres", "CREATE DATABASE a TEMPLATE test_shop", NO_DATABASE),
            ("postgres", "CREATE DATABASE test_shop", "done"),
            ("postgres", "ALTER DATABASE test_shop SET work_mem = '7MB'", "done"),
            ("test_shop", "SHOW work_mem", "7MB"),
            ("test_shop", COUNT, NO_TABLE),
            ("postgres", "DROP DATABASE test_shop", "done"),
            # As with `--keepdb`, which finds the name in the server's list.
            ("test_shop", "CREATE TABLE users ()", "done"),
        ]
    )
    assert postgres.sql(COUNT, "test_shop") == [(3,)]
    first.process.kill()
    assert wait_until(lambda: not postgres.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'"))
    assert start([]).wait().code == 0 and postgres.names() == before


def test_a_run_that_is_cancelled_amid_creations_leaves_nothing(start, postgres):
    before = postgres.names()
    then = """
import threading
for n in range(20):
    threading.Thread(target=sql, args=("postgres", f"CREATE DATABASE a{n} TEMPLATE COPY")).start()"""
    run = start([], then=then).wait_for("ANSWER")
    assert wait_until(lambda: len(postgres.names()) > len(before) + 3)
    run.process.terminate()
    assert run.wait().outcome == (143, "cancelled") and postgres.names() == before, run


def test_a_name_that_passes_to_someone_else_is_closed(start, postgres):
    then = """
while sql("COPY", "SELECT count(*) FROM pg_database WHERE datname = 'a' AND datdba = 10") == 0:
    time.sleep(0.05)
print("then", sql("a", "SELECT 1"))"""
    run = start([("postgres", "CREATE DATABASE a")], then=then).wait_for("ANSWER")
    postgres.sql("DROP DATABASE a")
    postgres.sql("CREATE DATABASE a")
    assert "then denied" in run.wait().text and ("database", "a") in postgres.names()


def test_a_new_database_has_the_extensions_that_need_a_superuser(check, postgres):
    postgres.sql("CREATE EXTENSION earthdistance CASCADE; CREATE EXTENSION citext; CREATE EXTENSION dblink")
    check(
        [
            ("postgres", "CREATE DATABASE a", "done"),
            ("a", "CREATE EXTENSION IF NOT EXISTS earthdistance; SELECT earth() > 0", True),
            ("a", "CREATE EXTENSION citext", "done"),
            ("a", "SELECT has_function_privilege('dblink_connect(text)', 'EXECUTE')", False),
            ("a", "SELECT has_database_privilege('public', 'a', 'CONNECT')", False),
        ]
    )


def test_a_prepared_statement_is_carried_out_at_each_use(job, postgres):
    code = """
connection = connect("postgres")
peer = socket.socket(fileno=os.dup(connection.fileno()))
peer.setblocking(True)
replies = peer.makefile("rb")
def ask(*messages):
    for byte in b"".join(kind + struct.pack(">I", len(body) + 4) + body for kind, body in (*messages, (b"S", b""))):
        peer.send(bytes([byte]))
    kinds = ""
    while not kinds.endswith("Z"):
        kind, length = struct.unpack(">cI", replies.read(5))
        replies.read(length - 4)
        kinds += kind.decode()
    return kinds
use = (b"B", b"\\0s\\0" + bytes(6)), (b"E", bytes(5))
answer([ask((b"P", b"s\\0CREATE DATABASE a\\0\\0\\0"), *use), ask(*use), sql("COPY", "DROP DATABASE a"), ask(*use),
        sql("a", "SELECT 1")])"""
    run = job.contain(job.probe(CLIENT + code), *DATABASE, env={"DATABASE_URL": postgres.url()})
    assert run.answer == ["12CZ", "EZ", "done", "2CZ", 1]


def test_a_reset_keeps_its_copy_and_says_what_it_does_not_cover(check):
    steps = [
        ("postgres", "DROP DATABASE COPY", IN_USE),
        ("postgres", "CREATE DATABASE a TEMPLATE COPY", "done"),
        ("a", "INSERT INTO users DEFAULT VALUES RETURNING id", 4),
    ]
    assert "not the databases that the tests created" in check(steps, "--database-reset", "test").text


# No package of the distribution has TimescaleDB. Like it, this keeps jobs and chunks, and must be told of a restore.
TIMESCALE = """
CREATE SCHEMA _timescaledb_internal; GRANT USAGE ON SCHEMA _timescaledb_internal TO PUBLIC;
CREATE TABLE bgw_job (id int, owner regrole, restoring text DEFAULT 'off'); GRANT SELECT ON bgw_job TO PUBLIC;
SELECT pg_extension_config_dump('bgw_job', '');
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN NEW.restoring = current_setting('timescaledb.restoring', true); RETURN NEW; END $$;
CREATE TRIGGER note BEFORE INSERT ON bgw_job FOR EACH ROW EXECUTE FUNCTION note();
CREATE FUNCTION timescaledb_pre_restore() RETURNS void LANGUAGE plpgsql AS
    $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timescaledb.restoring = on', current_database()); END $$;
CREATE FUNCTION timescaledb_post_restore() RETURNS void LANGUAGE plpgsql AS
    $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timescaledb.restoring = off', current_database()); END $$;
"""


@contextmanager
def extension(postgres, name, script):
    """Offers it to the server, in the lab's own mount namespace."""
    real, ours = Path("/usr/share/postgresql", postgres.programs.parent.name, "extension"), postgres.folder / name
    shutil.copytree(real, ours)
    (ours / f"{name}.control").write_text("default_version = '2'\ntrusted = true\n")
    (ours / f"{name}--2.sql").write_text(script)
    subprocess.run(["mount", "--bind", ours, real], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", real], check=True)


def test_an_extensions_tables_keep_their_keys_and_do_not_stop_fixtures(check, postgres):
    script = f"{KEYS}; CREATE TABLE plain (); SELECT pg_extension_config_dump('b', '')"
    with extension(postgres, "maps", script):
        postgres.sql("CREATE EXTENSION maps")
        check(
            [
                ("COPY", "ALTER TABLE plain DISABLE TRIGGER ALL", "done"),
                ("COPY", "ALTER TABLE b DISABLE TRIGGER ALL", NO_RIGHT),
                ("COPY", VERIFY % "", "done"),
                ("COPY", UNVALIDATE_ALL, 0),
            ]
        )


def test_timescaledb_is_restored_as_its_manual_says(check, start, postgres):
    with extension(postgres, "timescaledb", TIMESCALE):
        postgres.sql("""CREATE EXTENSION timescaledb; INSERT INTO bgw_job VALUES (1000, 'postgres');
                        CREATE TABLE _timescaledb_internal.chunk AS SELECT 7""")
        check(
            [
                ("COPY", "SELECT * FROM _timescaledb_internal.chunk", 7),
                ("COPY", "SELECT restoring || ' ' || current_setting('timescaledb.restoring') FROM bgw_job", "on off"),
                ("COPY", "SELECT owner::text = user FROM bgw_job", True),
                ("COPY", "SELECT has_table_privilege('bgw_job', 'INSERT, UPDATE')", False),
            ]
        )
        assert "does not work with TimescaleDB" in start([], "--database-reset", "test").wait().report["error"]
