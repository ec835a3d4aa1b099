"""The docs' examples run, each page in a temporary directory with a copy of models/.

Python blocks share a namespace. In a console block, a line after `$ ` is run, and the others are its
output, where `...` matches anything. A YAML block that has the key `nbspec` is a valid spec; if its first line is
a comment with a file's name, it is saved as that file.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nbspec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_console(block, environment):
    for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        if heredoc := re.search(r"<<-? ?'?(\w+)", command):
            body, end, expected = expected.partition(f"{heredoc[1]}\n")
            command += f"\n{body}{end}"
        # Each command has a shell of its own, so the directory is passed through a file.
        script = f'{command}\nstatus=$?; pwd > "$WORKING_DIRECTORY_FILE"; exit $status'
        completed = subprocess.run(
            ["bash", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
        )
        os.chdir(Path(environment["WORKING_DIRECTORY_FILE"]).read_text().strip())
        pattern = ".*".join(re.escape(part.strip("\n")) for part in expected.strip().split("..."))
        assert (
            re.fullmatch(pattern, completed.stdout.strip(), re.DOTALL)
            if expected.strip()
            else not completed.returncode
        ), f"$ {command}\n{completed.stdout}"


@pytest.mark.skipif(sys.platform == "win32", reason="the examples are for bash")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, models):
    shutil.copytree(models, tmp_path / "work" / "models")
    monkeypatch.chdir(tmp_path / "work")
    identity = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in {"NAME": "test", "EMAIL": "test@example.com"}.items()
    }
    environment = (
        os.environ
        | identity
        | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "WORKING_DIRECTORY_FILE": str(tmp_path / "directory"),
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
    )
    namespace = {}
    for language, block in re.findall(
        r"^```(\w*)\n(.*?)^```$", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    ):
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "console":
            run_console(block, environment)
        elif language == "yaml" and re.search("^nbspec: [12]", block, re.MULTILINE):
            nbspec.loads(block)
            if name := re.match(r"# (\S+\.yaml)\n", block):
                Path(name[1]).write_text(block, "utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
