"""With `--database-reset test`, each pytest test starts from the seed."""

import textwrap

import pytest

RESET = ["--database", "DATABASE_URL", "--database-reset", "test"]
# One connection for the whole session stands for a pool.
PRELUDE = """\
import os, psycopg2, pytest
def connect(autocommit=True):
    connection = psycopg2.connect(os.environ["DATABASE_URL"])
    connection.autocommit = autocommit
    return connection
def sql(statement, connection=connect()):
    cursor = connection.cursor()
    cursor.execute(statement)
    return cursor.description and cursor.fetchall()
def users():
    return [id for id, in sql("SELECT id FROM users ORDER BY id")]
ADD = "INSERT INTO users DEFAULT VALUES RETURNING id"
"""
SHOP = """
CREATE EXTENSION citext;
CREATE SCHEMA "Back Office";
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TABLE orders (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, buyer int REFERENCES users ON DELETE CASCADE, code citext UNIQUE,
    price float8, twice float8 GENERATED ALWAYS AS (price * 2) STORED, day date, tags text[], extra json, mood mood);
CREATE TABLE "Back Office".notes (t text);
CREATE TABLE parts (n int) PARTITION BY LIST (n);
CREATE TABLE part1 PARTITION OF parts FOR VALUES IN (1);
CREATE TABLE part2 PARTITION OF parts FOR VALUES IN (2);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
    AS $$ BEGIN INSERT INTO "Back Office".notes VALUES (TG_OP); RETURN NULL; END $$;
CREATE TRIGGER note AFTER INSERT OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION note();
CREATE VIEW cheap AS SELECT id FROM orders WHERE price < 1;
CREATE SEQUENCE tickets CACHE 20;
INSERT INTO orders (buyer, code, price, day, tags, extra, mood)
    VALUES (1, 'a', 0.1::float8 + 0.2, '2020-02-03', '{"x,y",NULL}', '{"a":  1}', 'calm'),
           (2, 'b', 2, NULL, NULL, NULL, NULL);
INSERT INTO parts VALUES (1), (1);
"""
ROW_CHANGES = [
    "SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3; UPDATE orders SET price = 9; RESET ALL",
    "DELETE FROM users WHERE id = 1; INSERT INTO users VALUES (1)",
    "UPDATE orders SET code = 'c' WHERE id = 1; UPDATE orders SET code = 'a' WHERE id = 2",
    "INSERT INTO orders (buyer) VALUES (3); UPDATE orders SET buyer = 2; DELETE FROM orders WHERE id = 3",
    'INSERT INTO "Back Office".notes VALUES (\'INSERT\'); TRUNCATE users, "Back Office".notes RESTART IDENTITY CASCADE',
    "UPDATE parts SET n = 2",
    "SET session_replication_role = replica; DELETE FROM users; TRUNCATE parts; RESET session_replication_role",
    "INSERT INTO users SELECT FROM generate_series(1, 9000)",
    "SELECT nextval('tickets'), setval('users_id_seq', 50)",
    "CREATE TEMP TABLE scratch (n serial); DROP TABLE scratch; SELECT setval('tickets', 7, false)",
]
SCHEMA_CHANGES = [
    "DROP TABLE users CASCADE",
    "ALTER TABLE orders DISABLE TRIGGER USER; DELETE FROM orders",
    "ALTER TABLE users DISABLE TRIGGER ALL; DELETE FROM users",
    "SET session_replication_role = replica; DROP VIEW cheap; RESET session_replication_role",
    "CREATE SCHEMA new; CREATE TABLE new.t (); CREATE TYPE pair AS (a int); CREATE TABLE t (p pair)",
    "DROP SCHEMA \"Back Office\" CASCADE; ALTER TYPE mood RENAME VALUE 'calm' TO 'still'",
    "DELETE FROM users WHERE id = 1; INSERT INTO users VALUES (9) | VACUUM FULL users",
    "DROP SCHEMA public CASCADE",
]
COMPARE = """
def state():
    names = sql('''SELECT oid::regclass::text, relkind FROM pg_class
                   WHERE relnamespace::regnamespace::text !~ '^(pg_|information|contain)' ORDER BY 1''')
    columns = {"r": "*", "v": "*", "S": "last_value, is_called"}
    return [(name, kind in columns and sorted(map(repr, sql(f"SELECT {columns[kind]} FROM {name}"))))
            for name, kind in names]
SEED, TABLE = state(), sql("SELECT 'users'::regclass::oid")
@pytest.mark.parametrize("change", CHANGES)
def test_change(change):
    assert state() == SEED
    for statement in change.split("|"):
        sql(statement)
    assert state() != SEED
def test_last():
    assert state() == SEED
    assert sql("SELECT nextval('tickets')") == [(1,)]
    assert (sql("SELECT 'users'::regclass::oid") != TABLE) == IS_REBUILT
"""


def run_tests(job, postgres, tests, command=("pytest", "-q")):
    job.write("test_it.py", PRELUDE + textwrap.dedent(tests))
    return job.contain(command, *RESET, env={"DATABASE_URL": postgres.url()})


def assert_passed(run, count):
    assert run.code == 0, run.text
    assert run.report["tests"]["passed"] == count
    assert "--database-reset" not in run.text


@pytest.mark.every_backend
def test_rows_and_sequences_come_back_without_a_rebuild(job, postgres):
    postgres.sql(SHOP)
    run = run_tests(job, postgres, f"CHANGES, IS_REBUILT = {ROW_CHANGES}, False" + COMPARE)
    assert_passed(run, len(ROW_CHANGES) + 1)


def test_the_schema_comes_back(job, postgres):
    postgres.sql(SHOP)
    run = run_tests(job, postgres, f"CHANGES, IS_REBUILT = {SCHEMA_CHANGES}, True" + COMPARE)
    assert_passed(run, len(SCHEMA_CHANGES) + 1)


def test_what_wider_fixtures_write_is_part_of_the_seed(job, postgres):
    tests = """
        @pytest.fixture(scope="session", autouse=True)
        def migrated():
            sql("CREATE TABLE carts (id serial); INSERT INTO carts DEFAULT VALUES")
        @pytest.fixture(scope="class")
        def regular():
            sql("INSERT INTO users VALUES (20)")
            yield
            assert users() == [1, 2, 3, 20]
            sql("DELETE FROM users WHERE id = 20")
        @pytest.fixture
        def guest():
            sql(ADD)
            yield
            sql("INSERT INTO users VALUES (30)")
        class TestRegular:
            @pytest.mark.parametrize("change", ["DELETE FROM carts", "DROP TABLE carts", "DELETE FROM users"])
            def test_it(self, guest, regular, change):
                assert (users(), sql("TABLE carts")) == ([1, 2, 3, 4, 20], [(1,)])
                sql(change)
        def test_after():
            assert users() == [1, 2, 3]
    """
    assert_passed(run_tests(job, postgres, tests), 4)


def test_a_fixture_that_switches_triggers_leaves_the_reset_on(job, postgres):
    tests = """
        @pytest.fixture(scope="session", autouse=True)
        def loaded():
            sql("ALTER TABLE users DISABLE TRIGGER ALL; INSERT INTO users VALUES (9)")
            sql("ALTER TABLE users ENABLE TRIGGER ALL; SET session_replication_role = replica")
        @pytest.mark.parametrize("_", range(2))
        def test_it(_):
            assert len(sql("DELETE FROM users RETURNING id")) == 4
    """
    assert_passed(run_tests(job, postgres, tests), 2)


def test_an_open_transaction_hangs_nothing(job, postgres):
    tests = """
        left = []
        @pytest.mark.parametrize("statement", [ADD, "LOCK parts", "DROP TABLE parts", "TABLE parts", ADD])
        def test_leaves_one_open(statement):
            assert sql("DELETE FROM parts RETURNING n") == [(1,), (1,)]
            left.append(connect(autocommit=False))
            assert sql(statement, left[-1]) == {ADD: [(4,)], "TABLE parts": []}.get(statement)
        @pytest.fixture(scope="class")
        def outer():
            connection = connect(autocommit=False)
            sql("CREATE TABLE carts (id int)")
            sql("INSERT INTO carts VALUES (20)", connection)
            return connection
        class TestInsideOne:
            @pytest.mark.parametrize("_", range(2))
            def test_it(self, outer, _):
                assert sql("SELECT max(id) FROM carts", outer) == [(20,)]
    """
    postgres.sql(SHOP)
    assert_passed(run_tests(job, postgres, tests), 7)


def test_each_worker_has_a_copy_of_what_the_command_migrated(job, postgres):
    tests = """
        @pytest.mark.parametrize("_", range(3))
        def test_it(_):
            assert sql(ADD) == [(4,)] and sql("TABLE carts") == []
            assert os.environ["OTHER_NAME"] == os.environ["DATABASE_URL"]
            open("/tmp/used", "a").write(sql("SELECT current_database()")[0][0] + "\\n")
    """
    script = """python3 -c 'from test_it import sql; sql("CREATE TABLE carts (n int)")'
        OTHER_NAME=$DATABASE_URL pytest -q -n 2 --dist each; echo ANSWER $(sort -u /tmp/used | wc -l)"""
    before = postgres.names()
    run = run_tests(job, postgres, tests, ["sh", "-ec", script])
    assert (run.code, run.answer, postgres.names()) == (0, 2, before)


def test_a_failed_reset_fails_the_tests_and_is_reported(job, postgres):
    tests = """
        def test_first():
            sql("ALTER ROLE CURRENT_USER PASSWORD 'changed'; DROP TABLE users")
        def test_second():
            pass
    """
    run = run_tests(job, postgres, tests)
    assert run.outcome == (1, "failed")
    assert run.report["tests"] == {"passed": 0, "failed": 2, "skipped": 0}
    assert "cannot reset the database of DATABASE_URL" in str(run.report["notes"])


def test_malformed_requests_are_refused_and_another_runner_is_told(job, postgres):
    code = """
        def ask(request):
            with socket.socket(socket.AF_UNIX) as peer:
                peer.connect("/.contain-tests/run/databases")
                peer.sendall(request)
                peer.shutdown(socket.SHUT_WR)
                return peer.recv(5).decode()
        answer([ask(request) for request in (b"", b"drop gw0\\n", b"copy " + b"x" * 999 + b"\\n")])
    """
    run = job.contain(job.probe(code), *RESET, env={"DATABASE_URL": postgres.url()})
    assert (run.code, run.answer) == (0, ["error"] * 3)
    assert "had no effect" in run.stored("summary.md")


def test_an_administrator_without_the_rights_is_refused(job, postgres):
    password = postgres.url().split(":")[2].split("@")[0]
    postgres.sql(f"CREATE ROLE app LOGIN CREATEDB CREATEROLE PASSWORD '{password}'; ALTER TABLE users OWNER TO app")
    before = postgres.names()
    run = job.contain(["true"], *RESET, env={"DATABASE_URL": postgres.url(user="app")})
    assert (run.code, postgres.names()) == (125, before)
    assert "superuser" in run.report["error"]
