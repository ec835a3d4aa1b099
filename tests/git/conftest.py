import os
import shutil
import subprocess

import pytest


def run_git(*arguments, status=0):
    """Return git's output. With `status=None`, any exit status is accepted."""
    process = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8", check=False)
    assert status in (None, process.returncode), process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.fixture
def isolated_git(require, tmp_path, monkeypatch):
    """Make git see no repository above `tmp_path`, and no config but a test identity."""
    require(shutil.which("git"), "git")
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    (tmp_path / "config").write_text(
        "[user]\nname = test\nemail = test@example.invalid\n[core]\neditor = true\n"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
