"""Random sequences of fits, updates, removals, reverts and merges in real git, against one fit."""

import random
from pathlib import Path

import pandas as pd
import pytest

import nbspec
from tests.fitting.ledger_data import TEXT, assert_fitted_on, make_frame
from tests.git.conftest import run_git

BRANCHES = ("main", "first", "second")
BATCH_COUNT, BATCH_SIZE, CUSTOMER_SIZE = 12, 40, 2


class Repository:
    """Runs nbspec and git, and tracks by set arithmetic which rows each commit should hold."""

    def __init__(self, cli, seed):
        self.cli, self.random = cli, random.Random(seed)
        self.frame = pd.concat(
            [make_frame(index, BATCH_SIZE) for index in range(BATCH_COUNT)], ignore_index=True
        )
        self.batches = [
            frozenset(range(start, start + BATCH_SIZE)) for start in range(0, len(self.frame), BATCH_SIZE)
        ]
        self.rows_by_commit, self.clean_merge_count = {}, 0
        Path("m.yaml").write_text(TEXT)
        run_git("init", "-b", "main")
        self.run_fit(self.batches[:2])
        cli("git", "setup")
        run_git("add", "m.yaml", ".gitattributes")
        self.commit_rows(self.batches[0] | self.batches[1])
        for branch in BRANCHES[1:]:
            run_git("branch", branch)

    def get_rows(self, revision="HEAD"):
        return self.rows_by_commit[run_git("rev-parse", revision).strip()]

    def run_fit(self, row_sets, *options):
        paths = [f"{index}.csv" for index in range(len(row_sets))]
        for path, rows in zip(paths, row_sets, strict=True):
            self.frame.loc[self.random.sample(sorted(rows), len(rows))].to_csv(path, index=False)
        self.cli("fit", "m.yaml", *paths, *options)

    def commit_rows(self, rows):
        assert_fitted_on(nbspec.load("m.yaml"), self.frame.loc[sorted(rows)])
        run_git("commit", "--allow-empty", "-am", f"Step {len(self.rows_by_commit)}")
        self.rows_by_commit[run_git("rev-parse", "HEAD").strip()] = rows

    def switch_branch(self):
        run_git("switch", self.random.choice(BRANCHES))

    def add_batch(self):
        rows = self.get_rows()
        batch = self.random.choice([batch for batch in self.batches if batch <= rows or not batch & rows])
        self.run_fit([batch], "--update")
        self.commit_rows(rows | batch)

    def refit_rows(self):
        """Fit again on the same rows and one more batch, which is a file for each batch."""
        rows = self.get_rows()
        rows |= self.random.choice([batch for batch in self.batches if batch <= rows or not batch & rows])
        self.run_fit([batch & rows for batch in self.batches if batch & rows])
        self.commit_rows(rows)

    def remove_batch(self):
        rows = self.get_rows()
        if len(candidates := [batch for batch in self.batches if batch <= rows]) > 2:
            batch = self.random.choice(candidates)
            self.run_fit([batch], "--remove")
            self.commit_rows(rows - batch)

    def remove_customer(self):
        rows = self.get_rows()
        customer = frozenset(self.random.sample(sorted(rows), CUSTOMER_SIZE))
        self.run_fit([customer], "--remove")
        self.commit_rows(rows - customer)

    def merge_branch(self):
        branch = self.random.choice(
            [name for name in BRANCHES if name != run_git("branch", "--show-current").strip()]
        )
        if len(bases := run_git("merge-base", "--all", "HEAD", branch).split()) == 1:
            self.apply_change(bases[0], branch, ["merge", "--no-ff", "--no-commit", branch])

    def revert_commit(self):
        if commits := run_git("rev-list", "--min-parents=1", "--max-parents=1", "-4", "HEAD").split():
            commit = self.random.choice(commits)
            self.apply_change(commit, f"{commit}~", ["revert", "--no-commit", commit])

    def apply_change(self, base_revision, their_revision, arguments):
        base, ours, theirs = map(self.get_rows, (base_revision, "HEAD", their_revision))
        output = run_git(*arguments, status=None)
        if "CONFLICT" not in output:
            self.clean_merge_count += "added up the fits" in output
            self.commit_rows((ours | theirs) - (base - ours) - (base - theirs))
            return
        assert "nbspec: m.yaml:" in output and "Traceback" not in output
        changes = [base ^ side for side in (ours, theirs)]
        touches_same_batch = any(batch & changes[0] and batch & changes[1] for batch in self.batches)
        has_partial_batch = any(
            batch & side and not batch <= side for batch in self.batches for side in (base, ours, theirs)
        )
        assert touches_same_batch or has_partial_batch, output
        run_git("reset", "--hard")


@pytest.mark.parametrize("seed", [1, 2])
def test_random_history_equals_one_fit_on_the_remaining_rows(cli, isolated_git, seed):
    repository = Repository(cli, seed)
    weights = {
        repository.switch_branch: 6,
        repository.add_batch: 6,
        repository.refit_rows: 1,
        repository.remove_batch: 1,
        repository.remove_customer: 1,
        repository.merge_branch: 4,
        repository.revert_commit: 1,
    }
    for step in repository.random.choices(list(weights), list(weights.values()), k=45):
        step()
    assert repository.clean_merge_count
