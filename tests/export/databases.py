"""Real databases for SQL tests. Each server listens on loopback and runs in a temporary directory."""

import datetime
import glob
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from functools import cache
from importlib.util import find_spec
from unittest import mock

import pytest

ENGINE_NAMES = ("sqlite", "duckdb", "postgres", "mariadb", "mysql", "bigquery")
# One worker runs all tests of an engine that is slow to start.
ENGINE_PARAMETERS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ENGINE_NAMES]
# Not `mysqld` on PATH, which can be a link to MariaDB. `.ci/engines/databases.sh` installs it here.
_MYSQL_PATH = os.path.join(sys.prefix, "mysql", "bin", "mysqld")
_MARIADB_PATH = shutil.which("mariadbd", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
_INITDB_PATH = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None) or shutil.which("initdb")
_STARTUP_TIMEOUT_SECONDS = 60


_open_databases = {}


@pytest.fixture(scope="session", params=ENGINE_PARAMETERS)
def db(request, require):
    """Each engine in turn. It starts once in a test session."""
    name = request.param
    require(is_available(name), name)
    if name not in _open_databases:
        stack = ExitStack()
        request.config.add_cleanup(stack.close)
        _open_databases[name] = stack.enter_context(open_database(name))
    return _open_databases[name]


exclude_bigquery = pytest.mark.parametrize("db", ENGINE_PARAMETERS[:-1], indirect=True)
"""For a test with many queries, or one that stores a table. ZetaSQL takes 0.3 s a query, and stores none."""


def is_available(name):
    return {
        "sqlite": True,
        "duckdb": find_spec("duckdb"),
        "postgres": _INITDB_PATH and find_spec("psycopg"),
        "mariadb": _MARIADB_PATH and find_spec("pymysql"),
        "mysql": os.path.exists(_MYSQL_PATH) and find_spec("pymysql"),
        "bigquery": find_spec("zetasql"),
    }[name]


class Database:
    """A DB-API connection. `name` is the engine's SQL dialect."""

    def __init__(self, engine, connection):
        self.engine, self.name, self.connection = engine, engine.replace("mariadb", "mysql"), connection
        self.cursor = connection.cursor()

    def run_query(self, sql):
        """Execute `sql`, and return its rows as dictionaries."""
        self.cursor.execute(sql)
        names = [column[0] for column in self.cursor.description or ()]
        return [dict(zip(names, row, strict=True)) for row in self.cursor.fetchall()] if names else []

    run_statement = run_query

    def load_rows(self, column_types, rows):
        """Create the table `data` with an `id` column. Bound parameters keep nbspec's quoting out of it."""
        quote = "`" if self.name == "mysql" else '"'
        definitions = [
            f"{quote}{name.replace(quote, quote * 2)}{quote} {column_type}"
            for name, column_type in column_types.items()
        ]
        self.run_query("DROP TABLE IF EXISTS data")
        self.run_query(f"CREATE TABLE data (id INTEGER, {', '.join(definitions)})")
        placeholder = "?" if self.name in ("sqlite", "duckdb") else "%s"
        row_template = f"({', '.join([placeholder] * (len(column_types) + 1))})"
        values = [value for index, row in enumerate(rows) for value in (index, *map(row.get, column_types))]
        if self.name == "sqlite":
            values = [str(value) if isinstance(value, Decimal | datetime.date) else value for value in values]
        if values:
            self.cursor.execute(f"INSERT INTO data VALUES {', '.join([row_template] * len(rows))}", values)


class ZetaSqlDatabase:
    """The interface of `Database` on ZetaSQL, BigQuery's reference engine. Each table is a query."""

    engine = name = "bigquery"
    _TYPES = (
        ("DOUBLE", "FLOAT64"),
        ("BOOL", "BOOL"),
        ("DECIMAL", "NUMERIC"),
        ("INT", "INT64"),
        ("TIMESTAMP", "DATETIME"),
        ("DATE", "DATE"),
        ("", "STRING"),
    )

    def __init__(self):
        from zetasql import api, types

        self.service, self.tables = _load_zetasql(), {}
        language = types.LanguageOptions.maximum_features()
        language.product_mode = types.ProductMode.PRODUCT_EXTERNAL
        functions = types.ZetaSQLBuiltinFunctionOptions(language_options=language)
        catalog = api.CatalogBuilder("catalog").with_builtin_functions(functions).build()
        self.catalog_id = self.service.register_catalog(simple_catalog=catalog).registered_id
        self.options = types.AnalyzerOptions(language_options=language)

    def run_query(self, sql):
        tables = ", ".join(f"`{name}` AS ({query})" for name, query in self.tables.items())
        response = self.service.evaluate_query(
            sql=f"WITH {tables} SELECT * FROM ({sql}\n)",
            options=self.options,
            registered_catalog_id=self.catalog_id,
        )
        names = [column.name for column in response.prepared.columns]
        return [
            {
                name: next((value for _, value in cell.ListFields()), None)
                for name, cell in zip(names, row.cell, strict=True)
            }
            for row in response.content.to_proto().table_data.row
        ]

    def run_statement(self, sql):
        """Emulate CREATE TABLE and INSERT, which the reference engine does not store."""
        if match := re.search(r"CREATE TABLE `(\w+)` \((.*)\)", sql):
            self.tables[match[1]] = f"SELECT * FROM UNNEST(ARRAY<STRUCT<{match[2]}>>[])"
        else:
            name, rows = re.fullmatch(r"INSERT INTO `(\w+)` VALUES(.*)", sql, re.DOTALL).groups()
            prefix = self.tables[name].removesuffix("])")
            self.tables[name] = f"{prefix}{'' if prefix.endswith('[') else ','}{rows}])"

    def load_rows(self, column_types, rows):
        def quote_text(text, mark):
            return mark + "".join(c if c.isalnum() else f"\\U{ord(c):08x}" for c in text) + mark

        def render_cell(value, column_type):
            sql_type = next(sql_type for word, sql_type in self._TYPES if word in column_type)
            if sql_type == "FLOAT64" and value is not None:
                value = float(value)
            return f"""CAST({"NULL" if value is None else quote_text(str(value), "'")} AS {sql_type})"""

        structs = [
            f"STRUCT({index} AS id, "
            + ", ".join(
                f"{render_cell(row.get(name), column_type)} AS {quote_text(name, '`')}"
                for name, column_type in column_types.items()
            )
            + ")"
            for index, row in enumerate(rows or [{}])
        ]
        self.tables["data"] = f"SELECT * FROM UNNEST([{', '.join(structs)}]) WHERE id < {len(rows)}"


@cache
def _load_zetasql():
    """Compile the WebAssembly module without optimisation, which otherwise takes a minute."""
    import wasmtime
    from zetasql.core import ZetaSqlLocalService

    config = wasmtime.Config()
    config.cache = True
    config.max_wasm_stack = 2_000_000  # unoptimised code has larger frames
    config.cranelift_opt_level = "none"
    config.cranelift_flag_set("regalloc_algorithm", "single_pass")
    with mock.patch("zetasql.core.wasm_client.Config", return_value=config):
        return ZetaSqlLocalService.get_instance()


@contextmanager
def open_database(name):
    if name == "bigquery":
        yield ZetaSqlDatabase()
        return
    connectors = {
        "sqlite": _connect_sqlite,
        "duckdb": _connect_duckdb,
        "postgres": _connect_postgres,
        "mariadb": _connect_mariadb,
        "mysql": _connect_mysql,
    }
    with connectors[name]() as connection:
        yield Database(name, connection)


def _connect_sqlite():
    return closing(sqlite3.connect(":memory:"))


def _connect_duckdb():
    import duckdb

    return duckdb.connect()


@contextmanager
def _connect_postgres():
    import psycopg

    with _allocate_server_resources() as (directory, port, user):
        init_command = [_INITDB_PATH, "-D", directory, "-U", "tester", "-A", "trust"]
        init_command += ["-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(init_command, user=user, cwd="/", check=True, capture_output=True)
        executable = os.path.join(os.path.dirname(os.path.realpath(_INITDB_PATH)), "postgres")
        command = [executable, "-D", directory, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        settings = {"host": "127.0.0.1", "port": port, "user": "tester", "dbname": "postgres"}
        with _run_server(command, user, lambda: psycopg.connect(**settings, autocommit=True)) as connection:
            yield connection


def _connect_mariadb():
    options = ["--skip-grant-tables", "--skip-innodb", "--default-storage-engine=MyISAM", "--sync-frm=0"]
    return _connect_mysql_protocol(_MARIADB_PATH, options, needs_initialization=False)


def _connect_mysql():
    options = ["--loose-mysqlx=OFF", "--skip-log-bin", "--performance-schema=OFF", "--innodb-doublewrite=OFF"]
    options += [
        "--innodb-flush-method=nosync",
        "--innodb-redo-log-capacity=8M",
        "--innodb-file-per-table=OFF",
    ]
    return _connect_mysql_protocol(_MYSQL_PATH, options, needs_initialization=True)


@contextmanager
def _connect_mysql_protocol(executable, options, needs_initialization):
    import pymysql

    with _allocate_server_resources() as (directory, port, user):
        command = [executable, "--no-defaults", f"--datadir={directory}", f"--socket={directory}/socket"]
        command += ["--bind-address=127.0.0.1", f"--port={port}", "--character-set-server=utf8mb4", *options]
        command += [f"--user={user}"] if user else []
        if needs_initialization:
            subprocess.run([*command, "--initialize-insecure"], cwd="/", check=True, capture_output=True)
        settings = {"host": "127.0.0.1", "port": port, "user": "root", "charset": "utf8mb4"}
        with _run_server(command, None, lambda: pymysql.connect(**settings, autocommit=True)) as connection:
            connection.cursor().execute("CREATE DATABASE test_data")
            connection.select_db("test_data")
            yield connection


@contextmanager
def _allocate_server_resources():
    """Yield a temporary directory, a free port, and the user to run as: neither server runs as root."""
    user = "nobody" if os.name == "posix" and os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        yield directory, port, user


@contextmanager
def _run_server(command, user, connect):
    """Start `command`, yield a connection once `connect` succeeds, and stop the server afterwards."""
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, user=user, cwd="/", stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
            while True:
                try:
                    connection = connect()
                    break
                except Exception as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise RuntimeError(log.read().decode(errors="replace")) from error
                    time.sleep(0.1)
            with closing(connection):
                yield connection
        finally:
            server.terminate()
            server.wait()
