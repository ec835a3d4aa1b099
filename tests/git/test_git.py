"""Real git, in temporary repositories that see no config but their own."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import nbspec
from tests.git.conftest import run_git

MODEL = "my models/it's a 100% [new] pingüino.yaml"


@pytest.fixture
def repository(cli, isolated_git, models, tmp_path, monkeypatch):
    """Commit a fit of 0.csv on main, and return the output of `git setup`. 1.csv to 3.csv hold the other rows."""
    (tmp_path / "a repository" / MODEL).parent.mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a repository")
    header, *lines = (models / "penguins.csv").read_text().splitlines(keepends=True)
    for part in range(4):
        Path(f"{part}.csv").write_text(header + "".join(lines[part::4]))
    cli("fit", models / "penguins.yaml", "0.csv", "-o", MODEL)
    run_git("init", "-b", "main")
    setup_output = cli("git", "setup").stdout
    run_git("add", ".")
    run_git("commit", "-m", "Start")
    return setup_output


@pytest.fixture
def commit_updates(cli, repository):
    def commit_parts(branch, *parts, options=("--update",)):
        if branch not in run_git("branch"):
            run_git("branch", branch, run_git("rev-list", "--max-parents=0", "HEAD").strip())
        run_git("switch", branch)
        for part in parts:
            cli("fit", MODEL, f"{part}.csv", *options)
            run_git("commit", "-am", f"Add part {part} on {branch}")

    return commit_parts


def assert_fitted_on(cli, *parts):
    cli("fit", MODEL, *(f"{part}.csv" for part in parts), "--check")


def test_branch_refit_review_gate_and_merge(cli, models, commit_updates):
    commit_updates("feature", 1)
    assert "38 -> 76" in run_git("diff", "main...feature")
    assert "variance:" in run_git("diff", "--no-ext-diff", "main")
    review = cli("diff", f"main:{MODEL}", MODEL, "--data", "3.csv", "--markdown").stdout
    assert "| `Adelie` | 38 -> 76 |" in review and "86 labelled rows" in review
    assert_fitted_on(cli, 0, 1)
    commit_updates("main", 2, 3)
    assert "86 + 172 + 86 = 344 rows" in run_git("merge", "feature")
    assert_fitted_on(cli, 0, 1, 2, 3)
    assert cli("diff", models / "penguins.yaml", f"HEAD:{MODEL}").stdout == "No change in the model.\n"
    assert run_git("status", "--porcelain") == ""


def test_rebase_merges_updates(cli, commit_updates):
    commit_updates("main", 1)
    commit_updates("feature", 2, 3)
    run_git("rebase", "main")
    assert_fitted_on(cli, 0, 1, 2, 3)
    assert nbspec.loads(run_git("show", f"HEAD~:{MODEL}")).fitted.rows.sum() == 258


def test_branches_merge_in_both_directions(cli, commit_updates):
    commit_updates("feature", 1)
    commit_updates("main", 2)
    run_git("merge", "feature")
    commit_updates("feature", 3)
    run_git("merge", "main")
    assert_fitted_on(cli, 0, 1, 2, 3)


def test_revert_removes_an_earlier_update(cli, commit_updates):
    commit_updates("main", 1, 2)
    run_git("revert", "--no-edit", "HEAD~")
    assert_fitted_on(cli, 0, 2)


def test_refit_that_includes_the_other_side_is_taken(cli, commit_updates):
    for branch, parts in ("feature", "01"), ("main", "012"):
        commit_updates(branch)
        cli("fit", MODEL, *(f"{part}.csv" for part in parts))
        run_git("commit", "-am", "Refit")
    assert "our side already has the rows of their side" in run_git("merge", "feature")
    assert_fitted_on(cli, 0, 1, 2)


def test_squashed_update_without_a_ledger_is_found_in_the_history(cli, commit_updates):
    def commit_without_ledger(branch, *parts):
        commit_updates(branch)
        cli("fit", MODEL, *(f"{part}.csv" for part in parts))
        Path(MODEL).write_text(Path(MODEL).read_text("utf-8").partition("  ledger:")[0], "utf-8")
        run_git("commit", "-am", f"Fit on {branch}")

    commit_without_ledger("main", 0)
    run_git("branch", "feature")
    for branch, part in ("feature", 2), ("main", 3):
        commit_without_ledger(branch, 0, 1)
        commit_without_ledger(branch, 0, 1, part)
    assert "as after a squash" in run_git("merge", "feature", status=1)


def test_criss_cross_merge(cli, commit_updates):
    commit_updates("feature", 1)
    commit_updates("main", 2)
    run_git("merge", "feature")
    run_git("switch", "feature")
    run_git("merge", "main~")
    commit_updates("feature", 3)
    run_git("merge", "main")
    assert_fitted_on(cli, 0, 1, 2, 3)


def test_documented_ci_job(cli, models, repository, tmp_path):
    job = yaml.safe_load(
        re.search(r"(?s)```yaml\n(.*?)```", (models.parent / "docs/git.md").read_text("utf-8"))[1]
    )
    script = "\n".join([step["run"] for step in job["jobs"]["review"]["steps"] if "run" in step][1:])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    os.mkdir("train")
    os.rename("3.csv", "test.csv")
    os.rename(MODEL, "model.yaml")
    for part in (0, 1):
        os.rename(f"{part}.csv", f"train/{part}.csv")
        cli("fit", "model.yaml", *Path("train").iterdir())
        run_git("add", ".")
        run_git("commit", "-m", "Refit")
    assert subprocess.run(["bash", "-ec", script], env=environment, check=False).returncode == 0
    assert "38 -> 76" in (tmp_path / "summary").read_text()
    os.rename("2.csv", "train/2.csv")
    assert subprocess.run(["bash", "-ec", script], env=environment, check=False).returncode == 1


def test_conflict_is_resolved_by_refit(cli, commit_updates):
    commit_updates("feature", 1, options=())
    commit_updates("main", 2)
    assert "their side was fitted from scratch" in run_git("merge", "feature", status=1)
    assert "git conflict marker" in cli("validate", MODEL, status=1).stderr
    assert "<<<<<<< ours" in run_git("diff") and "Unmerged path" in run_git("diff", "--cached")
    run_git("checkout", "--ours", "--", f":(literal){MODEL}")
    cli("fit", MODEL, "1.csv", "2.csv")
    run_git("commit", "-am", "Merge")
    assert_fitted_on(cli, 1, 2)


def test_identical_update_on_both_sides_counts_once(cli, commit_updates):
    commit_updates("feature", 1)
    commit_updates("main", 1)
    run_git("merge", "feature")
    assert_fitted_on(cli, 0, 1)


def test_squashed_update_is_not_counted_twice(cli, commit_updates):
    commit_updates("feature", 1)
    run_git("switch", "main")
    run_git("merge", "--squash", "feature")
    run_git("commit", "-m", "Squash")
    commit_updates("main", 2)
    commit_updates("feature", 3)
    assert "both added the same 86 rows" in run_git("merge", "main", status=1)
    run_git("merge", "--abort")
    run_git("rebase", "--reapply-cherry-picks", "main")
    assert_fitted_on(cli, 0, 1, 2, 3)


def test_diff_of_added_renamed_and_deleted_file(cli, repository):
    cli("git", "setup", "*.yaml")
    run_git("mv", MODEL, "moved.yaml")
    cli("fit", "moved.yaml", "1.csv", "--update")
    assert "38 -> 76" in run_git("diff", "-M20%", "HEAD")
    text = run_git("diff", "--no-renames", "HEAD")
    assert "+nbspec: 1" in text and "-nbspec: 1" in text


def test_setup_is_idempotent_and_reports_changes(cli, repository):
    assert repository.count("git config: set") == 3 and repository.count(".gitattributes: added") == 1
    assert (
        cli("git", "setup").stdout == cli("git", "setup", MODEL).stdout == "already set up; nothing changed\n"
    )
    run_git("clone", ".", "../clone")
    os.chdir("../clone")
    assert cli("git", "setup").stdout == repository.partition(".gitattributes")[0]


def test_setup_with_patterns_keeps_other_attributes(cli, repository):
    Path(".gitattributes").write_text("*.png binary")
    os.chdir("my models")
    cli("git", "setup", "*.json", "../deep/*.yml")
    for path, value in (("a/b.json", "nbspec"), ("../b.json", "unspecified"), ("../deep/c.yml", "nbspec")):
        assert run_git("check-attr", "merge", path).endswith(f"merge: {value}\n")
    assert Path("../.gitattributes").read_text().startswith("*.png binary\n")


def test_invalid_paths_and_revisions_report_errors(cli, repository):
    assert "no such file" in cli("git", "setup", "absent.yaml", status=1).stderr
    assert "outside the repository" in cli("git", "setup", "../config", status=1).stderr
    for name in (f"absent:{MODEL}", "main:absent.yaml", "main:my models", "--batch=:"):
        assert "no such file, and as REV:PATH" in cli("diff", "--", name, MODEL, status=1).stderr
    os.chdir("..")
    assert "git failed" in cli("git", "setup", status=1).stderr


def test_pre_commit_hook_validates_models(cli, models):
    (hook,) = yaml.safe_load((models.parent / ".pre-commit-hooks.yaml").read_text())
    specs = [path for path in models.iterdir() if re.search(hook["files"], f"models/{path.name}")]
    assert cli(*shlex.split(hook["entry"])[1:], *specs).stdout.count(": valid") == len(specs) >= 4
