"""PostgreSQL: copies, read-only roles, TLS and cleaning up, against a real server."""

import contextlib
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness import SECRET, processes, wait_until
from harness.databases import PASSWORD, Postgres
from harness.microvm import MICROVM

PRELUDE = """
import psycopg2, time
def sql(statement):
    connection = psycopg2.connect(os.environ["DATABASE_URL"])
    connection.autocommit = True
    cursor = connection.cursor()
    try:
        cursor.execute(statement)
    except psycopg2.Error as error:
        return error.pgcode
    return cursor.fetchone()[0] if cursor.description else "done"
"""
DENIED, NO_TABLE, READ_ONLY_TRANSACTION = "42501", "42P01", "25006"
DATABASE, READ_ONLY = ("--database", "DATABASE_URL"), ("--database-mode", "read-only")
COUNT, ONLY_SHARED = "SELECT count(*) FROM users", [("database", "shared")]
GRANTS = """SELECT relowner, coalesce(relacl, acldefault('r', relowner))::text, datdba, datacl::text
            FROM pg_class, pg_database WHERE relname = 'users' AND datname = 'shared'"""


@pytest.fixture
def start(job, postgres):
    """Starts a run that answers with each statement's first value, or its error code."""

    def launch(statements, *options, url=None, then="", env=None):
        probe = job.probe(f"{PRELUDE}answer([sql(it) for it in {list(statements)!r}])\n{then}")
        return job.launch(probe, *DATABASE, *options, env={"DATABASE_URL": url or postgres.url(), **(env or {})})

    return launch


@pytest.fixture
def check(start, postgres):
    """Each statement must give its value, and the run must leave nothing."""

    def run_and_compare(expected, *options, **how):
        before = postgres.names()
        run = start(expected, *options, **how).wait()
        assert (run.code, dict(zip(expected, run.answer, strict=True))) == (0, expected), run
        assert postgres.names() == before and SECRET not in run.everything
        return run

    return run_and_compare


def refused(run, cause):
    run.wait()
    assert run.outcome == (125, "error") and cause in run.report["error"], run
    assert "ANSWER" not in run.text and SECRET not in run.everything


def test_a_copy_has_everything_and_the_shared_database_is_untouched(check, postgres):
    postgres.sql("""
        CREATE SCHEMA "My shop"; CREATE SCHEMA tools; CREATE SCHEMA postgres; CREATE TABLE postgres.own AS SELECT 5;
        CREATE EXTENSION cube SCHEMA tools; CREATE EXTENSION earthdistance SCHEMA tools; CREATE EXTENSION citext;
        CREATE TABLE "My shop".orders (name citext, size tools.cube); INSERT INTO "My shop".orders VALUES ('Ab');
        CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql RETURN $1 * 2; COMMENT ON TABLE users IS 'people';
        CREATE MATERIALIZED VIEW total AS SELECT twice(count(*)::int) FROM users;
        CREATE TYPE span AS RANGE (subtype = int);
        ALTER DATABASE shared SET search_path = "$user", "My shop", public, tools;
        ALTER DATABASE shared SET app.tenant = 'weak'; ALTER ROLE postgres IN DATABASE shared SET app.tenant = 'a=''b'
    """)
    app, grants = postgres.connect(), postgres.sql(GRANTS)
    app.cursor().execute("BEGIN; INSERT INTO postgres.own VALUES (6)")
    run = check(
        {
            "INSERT INTO users DEFAULT VALUES RETURNING id": 4,
            "SELECT count(*) FROM orders WHERE name = 'aB'": 1,
            "SELECT earth() > 0": True,
            "SELECT * FROM total": 6,
            'SELECT sum("?column?") FROM own': 5,
            "SELECT obj_description('users'::regclass)": "people",
            "SHOW app.tenant": "a='b",
            "ALTER TABLE users ADD name text; DROP TABLE users CASCADE; DROP EXTENSION citext CASCADE": "done",
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public": "done",
        }
    )
    assert run.report["controls"]["database"] == "enforced" and "Left out" not in run.text
    assert postgres.sql(COUNT) == [(3,)] and postgres.sql(GRANTS) == grants
    app.cursor().execute("COMMIT")


def test_the_servers_own_database_and_a_jdbc_url(job, postgres):
    url = f"jdbc:postgresql://localhost:{postgres.port}/postgres?user=postgres&password={PASSWORD}&currentSchema=shop"
    run = job.contain(job.probe("answer(os.environ['DATABASE_URL'].split('&'))"), *DATABASE, env={"DATABASE_URL": url})
    place, password, rest = run.answer
    assert re.fullmatch(rf"jdbc:postgresql://localhost:{postgres.port}/(contain_tests_\w+)\?user=\1", place)
    assert password.startswith("password=") and rest == "currentSchema=shop" and postgres.names() == ONLY_SHARED


def test_only_an_unguarded_database_gets_a_note(job, postgres):
    probe = job.probe(f"socket.create_connection(('localhost', {postgres.port})).close(); answer('reached')")
    job.env["DATABASE_URL"] = f"postgres://postgres:{PASSWORD}@localhost:{postgres.port}/shared"
    for options, has_note in (((), True), (DATABASE, False)):
        run = job.contain(probe, *options)
        assert run.report["reached"] and ("pass --database DATABASE_URL" in run.text) == has_note


def test_the_role_has_no_way_out_of_its_copy(check, postgres):
    postgres.sql(f"""
        CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink; CREATE SERVER other FOREIGN DATA WRAPPER postgres_fdw;
        CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (password '{PASSWORD}');
        CREATE FOREIGN TABLE remote (id int) SERVER other; CREATE VIEW near AS SELECT * FROM remote;
        COMMENT ON VIEW near IS 'remote rows';
        CREATE SUBSCRIPTION feed CONNECTION '' PUBLICATION p WITH (connect = false)
    """)
    me = "FROM pg_roles WHERE rolname = user"
    here = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    try:
        run = check(
            {
                COUNT: 3,
                f"SELECT rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication {me}": False,
                f"SELECT count(*) FROM pg_auth_members WHERE member = (SELECT oid {me})": 0,
                "SELECT has_function_privilege('pg_read_file(text)', 'EXECUTE')": False,
                "SELECT has_function_privilege('dblink_connect(text)', 'EXECUTE')": False,
                "SELECT (SELECT count(*) FROM pg_foreign_server) + (SELECT count(*) FROM pg_user_mappings)": 0,
                f"SELECT count(subname) FROM pg_subscription WHERE subdbid = {here}": 0,
                "SELECT * FROM near": NO_TABLE,
            }
        )
    finally:
        postgres.sql("ALTER SUBSCRIPTION feed SET (slot_name = NONE); DROP SUBSCRIPTION feed")
    assert "server other; foreign table public.remote; view public.near" in run.text
    assert SECRET not in (postgres.folder / "log").read_text()


def test_two_runs_at_once_each_drop_the_same_table(start, postgres):
    first = start([COUNT, "DROP TABLE users"], then="time.sleep(60)").wait_for("ANSWER")
    during = postgres.names()
    second = start([COUNT, "DROP TABLE users"]).wait()
    assert first.answer == second.answer == [3, "done"]
    assert len(during) == 3 and postgres.names() == during, "the second run must not sweep the first"
    first.process.terminate()
    assert first.wait().outcome == (143, "cancelled")
    assert postgres.names() == ONLY_SHARED and postgres.sql(COUNT) == [(3,)]


@pytest.mark.parametrize("mode", ["copy", "read-only"])
def test_an_account_that_is_no_superuser(check, start, postgres, mode):
    postgres.sql(
        f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; ALTER TABLE users OWNER TO app; CREATE EXTENSION citext"
    )
    refused(start([], "--database-mode", mode, url=postgres.url(user="app")), "ALTER ROLE app CREATEROLE")
    postgres.sql("ALTER ROLE app CREATEDB CREATEROLE")
    dropped = "done" if mode == "copy" else READ_ONLY_TRANSACTION
    check({COUNT: 3, "DROP TABLE users": dropped}, "--database-mode", mode, url=postgres.url(user="app"))


def test_read_only_whatever_the_session_sets(check, postgres):
    postgres.sql(
        "CREATE SCHEMA shop; CREATE TABLE shop.orders AS SELECT 7; ALTER DATABASE shared SET search_path = shop, public"
    )
    grants = postgres.sql(GRANTS)
    writes = ["DELETE FROM users", "TRUNCATE users", "SELECT nextval('users_id_seq')", "CREATE TABLE t ()"]
    expected = {COUNT: 3, "SELECT * FROM orders": 7, "SELECT count(*) FROM pg_authid": DENIED}
    expected |= {f"BEGIN READ WRITE; {write}; COMMIT": DENIED for write in writes}
    check(expected | {"BEGIN READ WRITE; SELECT lo_create(0); COMMIT": "done"}, *READ_ONLY)
    assert postgres.sql(GRANTS) == grants and postgres.sql("SELECT oid FROM pg_largeobject_metadata") == []


@pytest.mark.parametrize(
    ("opening", "named"),
    [
        ("GRANT UPDATE (id) ON users TO PUBLIC", "write to public.users"),
        ("GRANT CREATE ON SCHEMA public TO PUBLIC", "create in schema public"),
        ("CREATE FUNCTION tidy() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM users'", "public.tidy()"),
    ],
)
def test_read_only_is_refused_where_everyone_can_write(start, postgres, opening, named):
    postgres.sql(opening)
    refused(start([], *READ_ONLY), named)
    assert postgres.names() == ONLY_SHARED


@pytest.mark.parametrize("mode", ["copy", "read-only"])
def test_the_next_run_sweeps_a_killed_one_and_nothing_else(start, postgres, mode):
    lookalike = "contain_tests_0123456789abcdef"
    postgres.sql(f"CREATE ROLE {lookalike}")
    postgres.sql(f"CREATE DATABASE {lookalike} OWNER {lookalike}")
    before = postgres.names()
    killed = start([], "--database-mode", mode, then="time.sleep(60)").wait_for("ANSWER")
    killed.process.kill()
    assert wait_until(lambda: not postgres.sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory'"))
    assert postgres.names() != before
    assert start([COUNT]).wait().answer == [3] and postgres.names() == before


def test_a_copy_is_dropped_whatever_the_tests_did_to_it(check):
    alter = "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I IS_TEMPLATE true', current_database()); END $$"
    check({alter: "done", "BEGIN; DELETE FROM users; PREPARE TRANSACTION 'forgotten'": "done"})


def test_a_cancellation_during_the_dump_leaves_nothing(start, postgres):
    migration = postgres.connect()
    migration.cursor().execute("BEGIN; LOCK users")
    run = start([])
    assert wait_until(lambda: len(postgres.names()) == 3)
    assert not any(SECRET in line for line in processes("pg_dump").values())
    run.process.send_signal(signal.SIGINT)
    assert run.wait().outcome == (130, "cancelled") and postgres.names() == ONLY_SHARED


def test_a_command_that_cannot_start_leaves_nothing(job, postgres):
    run = job.contain(["no-such-command"], *DATABASE, env={"DATABASE_URL": postgres.url()})
    assert run.code == 127 and postgres.names() == ONLY_SHARED


@pytest.mark.every_backend
def test_every_route(contain, job, postgres):
    run = contain(job.probe(f"{PRELUDE}answer(sql({COUNT!r}))"), *DATABASE, env={"DATABASE_URL": postgres.url()})
    assert (run.code, run.answer) == (0, 3)


@pytest.mark.parametrize("option", ["--allow-env=DATABASE_URL", "--decoy=DATABASE_*", "--env=DATABASE_URL=other"])
def test_the_variable_names_the_copy_whatever_else_is_said_of_it(check, option):
    run = check({"SELECT current_database() LIKE 'contain_tests_%'": True}, option)
    assert "DATABASE_URL" not in run.report["removed_variables"]


@pytest.mark.parametrize(
    ("host", "preset"),
    [("localhost", "none"), ("[::1]", "none"), ("pg.corp.internal", "loopback"), ("pg.shop.example", "private")],
)
def test_the_server_is_reachable_under_any_preset(check, postgres, far, host, preset):
    far.names.update({"pg.corp.internal": "10.51.0.2", "pg.shop.example": "10.51.0.2"})
    check({COUNT: 3}, "--network", preset, url=postgres.url(host=host))


def test_a_deny_rule_and_the_ceiling_keep_the_server_closed(start, postgres):
    refused(start([], "--deny-net", f"localhost:{postgres.port}"), "the deny rule")
    ceiling = Path("/etc/contain-tests/policy.yml")
    ceiling.parent.mkdir(exist_ok=True)
    ceiling.write_text("version: 1\nnetwork:\n  preset: none\n")
    try:
        refused(start([]), "ceiling")
    finally:
        ceiling.unlink()


def test_tls_is_as_strict_as_sslmode(check, start, postgres):
    trusting, by_address = f"sslrootcert={postgres.authority}", postgres.url(host="127.0.0.1")
    ours = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    check({ours: True}, url=f"{postgres.url()}?sslmode=verify-full&{trusting}")
    check({ours: True}, url=f"{by_address}?sslmode=verify-ca&{trusting}")
    check({ours: True}, url=f"{by_address}?sslmode=require")
    refused(start([], url=f"{by_address}?sslmode=verify-full&{trusting}"), "not valid for name")
    refused(start([], url=f"{postgres.url()}?sslmode=verify-full"), "UnknownIssuer")


def test_pg_dump_never_comes_from_the_workspace(check, job):
    for program in ("pg_dump", "pg_restore"):
        job.write(f"bin/{program}", "#!/bin/sh\ntouch /tmp/ran; echo 99\n").chmod(0o755)
    check({COUNT: 3}, env={"PATH": f"{job.workspace}/bin:bin:{job.env['PATH']}"})
    assert not Path("/tmp/ran").exists()


def test_an_old_pg_dump_is_named_with_what_to_install(start, job, postgres):
    old = job.write("/tmp/old/pg_dump", "#!/bin/sh\necho 'pg_dump (PostgreSQL) 12.4'\n")
    old.chmod(0o755)
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_dump"))
    for program in programs:
        subprocess.run(["mount", "--bind", old, program], check=True)
    try:
        refused(start([]), f"the newest here is 12; install postgresql-client-{postgres.programs.parent.name}")
    finally:
        subprocess.run(["umount", *programs], check=True)


def test_a_bad_url_is_an_error_with_its_cause(start, postgres):
    refused(start([], env={"DATABASE_URL": None}), "not set")
    refused(start([], url=f"postgres://app:{PASSWORD}@/shared?host=/run/postgresql"), "unix socket")
    refused(start([], url=f"postgres://app:{PASSWORD}@localhost:1/shared"), "Connection refused")
    refused(start([], url=postgres.url("absent")), 'database "absent" does not exist')
    refused(start([], url=postgres.url(user="stranger")), "password authentication failed")


def test_a_server_that_was_started_with_the_jobs_secrets_opens_for_its_copy(job, monkeypatch):
    monkeypatch.setenv("PAYMENTS_API_KEY", job.env["PAYMENTS_API_KEY"])
    server = Postgres(55433)
    server.reset()
    probe, how = job.probe(f"{PRELUDE}answer(sql({COUNT!r}))"), {"env": {"DATABASE_URL": server.url()}, "root": True}
    closed = job.contain(probe, "--allow-env", "DATABASE_URL", **how)
    assert "postgres (pid" in closed.findings("uncontained-service")[0]["message"]
    assert job.contain(probe, "--allow-env", "DATABASE_URL", "--allow-net", "localhost:55433", **how).answer == 3
    copied = job.contain(probe, *DATABASE, **how)
    assert (copied.code, copied.answer) == (0, 3)
    assert job.tool("policy", "explain", "localhost:55433", *DATABASE, **how).code == 0


def test_a_microvm_of_roots_gets_its_copy_and_a_call_from_outside(job, postgres, no_kvm):
    script = """psql -qtA "$DATABASE_URL" -c 'DELETE FROM users' -c 'SELECT count(*) FROM users' >count &&
        exec busybox nc -l -p 9099 -e cat count"""
    options = [*MICROVM, "--allow-emulation", "--memory", "256MiB", *DATABASE, "--expose", "9099"]
    before, heard = postgres.names(), []
    run = job.launch(["sh", "-c", script], *options, root=True, env={"DATABASE_URL": postgres.url()})

    def is_answered():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", 9099), 30) as peer:
            heard.extend(filter(None, [peer.recv(9)]))
        time.sleep(0.2)
        return heard

    assert wait_until(lambda: is_answered() or run.process.poll() is not None, 90) and heard == [b"0\n"], run
    assert (run.wait().outcome, postgres.names()) == ((0, "passed"), before), run
