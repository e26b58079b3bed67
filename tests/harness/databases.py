"""Real PostgreSQL and MariaDB servers on the lab's loopback. They end with the lab."""

import shutil
import subprocess
from pathlib import Path

import psycopg2

from harness.inside import SECRET
from harness.observe import wait_until

PASSWORD = f"{SECRET}-db-password"
NOBODY = 65534


def private_folder(name):
    """Under /run, since each job empties /tmp."""
    folder = Path("/run/lab", name)
    folder.mkdir()
    shutil.chown(folder, NOBODY, NOBODY)
    return folder


def as_nobody(*command, start=subprocess.check_call):
    return start(command, user=NOBODY, group=NOBODY, extra_groups=[], cwd="/", stdout=subprocess.DEVNULL)


class Postgres:
    """Listens on every address of the runner. It trusts `postgres`; other roles need their password.

    It offers TLS with a certificate for localhost, which `authority` signed.
    """

    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))

    def __init__(self, port=55432):
        self.port, self.folder = port, private_folder(f"postgres-{port}")
        self.data, self.authority = self.folder / "data", self.folder / "authority.pem"
        as_nobody(self.programs / "initdb", "-N", "-U", "postgres", "-A", "trust", "-E", "UTF8", self.data)
        self._make_certificate()
        (self.data / "pg_hba.conf").write_text("host all postgres all trust\nhost all all all scram-sha-256\n")
        options = f"-p {self.port} -h '*' -k '' -c fsync=off -c ssl=on -c max_prepared_transactions=2"
        as_nobody(self.programs / "pg_ctl", "-w", "-D", self.data, "-l", self.folder / "log", "-o", options, "start")

    def _make_certificate(self):
        new = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        key = self.folder / "authority.key"
        as_nobody(*new, "-subj", "/CN=lab", "-keyout", key, "-out", self.authority)
        leaf = ["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE"]
        files = ["-keyout", self.data / "server.key", "-out", self.data / "server.crt"]
        as_nobody(*new, "-subj", "/CN=localhost", "-CA", self.authority, "-CAkey", key, *leaf, *files)

    def url(self, database="shared", *, user="postgres", host="localhost", scheme="postgresql"):
        return f"{scheme}://{user}:{PASSWORD}@{host}:{self.port}/{database}"

    def connect(self, database="shared", **how):
        connection = psycopg2.connect(self.url(database, **how))
        connection.autocommit = True
        return connection

    def sql(self, statement, database="shared", **how):
        """The rows of the last statement."""
        connection = self.connect(database, **how)
        try:
            cursor = connection.cursor()
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None
        finally:
            connection.close()

    def names(self):
        """The databases and roles, apart from the server's own."""
        query = """SELECT 'database', datname FROM pg_database WHERE oid >= 16384
                   UNION ALL SELECT 'role', rolname FROM pg_roles WHERE oid >= 16384 ORDER BY 1, 2"""
        return self.sql(query, "postgres")

    def reset(self):
        """Leaves one database, `shared`, with three rows in `users`."""
        for kind, name in self.names():
            self.sql(f'DROP {kind} "{name}" {"WITH (FORCE)" if kind == "database" else ""}', "postgres")
        self.sql("CREATE DATABASE shared", "postgres")
        self.sql("CREATE TABLE users (id serial PRIMARY KEY); INSERT INTO users SELECT FROM generate_series(1, 3)")


class Mariadb:
    """Listens on every address of the runner. `root` has PASSWORD over TCP."""

    def __init__(self, port=53306, more_options=()):
        self.port, self.folder = port, private_folder(f"mariadb-{port}")
        self.socket = self.folder / "socket"
        common = ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
        as_nobody("mariadb-install-db", *common, "--auth-root-authentication-method=normal", "--skip-test-db")
        options = [f"--port={self.port}", f"--socket={self.socket}", f"--log-error={self.folder}/log"]
        as_nobody("mariadbd", *common, *options, "--tmpdir=/dev/shm", *more_options, start=subprocess.Popen)
        assert wait_until(self.socket.exists, 60), (self.folder / "log").read_text()
        self.reset()

    def url(self, database="shared", *, user="root", host="127.0.0.1", scheme="mysql"):
        return f"{scheme}://{user}:{PASSWORD}@{host}:{self.port}/{database}"

    def sql(self, statement, database="shared"):
        """The rows, as text."""
        client = ["mariadb", "--no-defaults", "-S", self.socket, "-u", "root", "-NB", database]
        return [
            tuple(row.split("\t")) for row in subprocess.check_output(client, input=statement, text=True).splitlines()
        ]

    def names(self):
        """The databases and accounts, apart from the server's own."""
        query = """SELECT 'database', CONCAT('`', schema_name, '`') FROM information_schema.schemata
                   WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema');
                   SELECT 'user', CONCAT(QUOTE(user), '@', QUOTE(host)) FROM global_priv
                   WHERE user != 'mariadb.sys' AND (user, host) != ('root', 'localhost')"""
        return sorted(self.sql(query, "mysql"))

    def reset(self):
        """Leaves one database, `shared`, with three rows in `users`."""
        script = "SET foreign_key_checks = 0;" + "".join(f"DROP {kind} {name};" for kind, name in self.names())
        script += f"""CREATE USER root@'%' IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO root@'%' WITH GRANT OPTION;
                      CREATE DATABASE shared; CREATE TABLE shared.users (id int AUTO_INCREMENT PRIMARY KEY);
                      INSERT INTO shared.users VALUES (), (), ()"""
        self.sql(script, "mysql")
