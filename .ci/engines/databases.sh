# shellcheck shell=bash
# Engines for the SQL export: Debian's PostgreSQL and MariaDB, conda-forge's MySQL, and ZetaSQL for BigQuery.
# The tests start private servers on loopback, in a temporary directory: see tests/export/databases.py.
if ! compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || ! [ -x /usr/sbin/mariadbd ]; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq -y --no-install-recommends \
    postgresql mariadb-server-core >/dev/null
fi
if ! [ -x .venv/mysql/bin/mysqld ]; then
  micromamba create --quiet --yes --prefix "$PWD/.venv/mysql" --channel conda-forge 'mysql-server=8.4' >/dev/null
fi
.venv/bin/pip install --quiet "psycopg[binary]" pymysql 'zetasql==0.1.5'
