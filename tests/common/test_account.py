"""Merging of run records."""

import nbspec
from nbspec.common.account import MAX_EXAMPLES, map_tasks


def test_add_merges_counts_notes_and_warnings():
    total = nbspec.Account(rows=2, notes=["shared"], warnings=["first"])
    total.record_unseen("city", 1, ["Graz"])
    other = nbspec.Account(rows=3, invalid_row_count=1, notes=["shared", "new"], warnings=["second"])
    other.missing["age"] = 2
    other.record_unseen("city", 20, map(str, range(20)))
    other.record_normalized_match("city", "linz", "Linz")
    total.add(other)
    assert (total.rows, total.invalid_row_count, total.missing) == (5, 1, {"age": 2})
    assert (total.notes, total.warnings) == (["shared", "new"], ["first", "second"])
    assert total.unseen == {"city": 21}
    assert total.unseen_levels == {"city": ["Graz", *map(str, range(MAX_EXAMPLES))]}
    assert total.normalized_matches == {"city": {"linz": "Linz"}}


def test_map_tasks_merges_task_accounts_in_item_order(monkeypatch):
    monkeypatch.setenv("NBSPEC_NUM_THREADS", "3")

    def record_item(item, task_account):
        task_account.rows += item
        task_account.warnings.append(str(item))
        return -item

    account = nbspec.Account()
    with map_tasks(record_item, range(20), account) as results:
        assert list(results) == [-item for item in range(20)]
    assert (account.rows, account.warnings) == (190, list(map(str, range(20))))
