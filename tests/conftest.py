import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from nbspec.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def models():
    return Path(__file__).parents[1] / "models"


@pytest.fixture(scope="session")
def require():
    """`require(is_available, "Node")` skips a test whose engine is missing, but fails it in CI."""

    def check_engine(is_available, engine):
        if not is_available:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{engine} is not available")
        return is_available

    return check_engine


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in a temporary directory, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, input=None, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run_command
