"""Repeated and overlapping batches, removal, decay, and merges by the ledger."""

from difflib import unified_diff
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbspec
from nbspec import Account, DataError, SpecError
from nbspec.errors import ErrorCode
from tests.datasets import make_array_spec, make_spec
from tests.fitting.ledger_data import SPEC, TEXT, assert_fitted_on, drop_ledger, get_row_count, make_frame

A, B, C, D = map(make_frame, range(4))
BASE = SPEC.fit(A)


def apply_updates(spec, *frames):
    return reduce(nbspec.Spec.update, frames, spec)


def get_ledger(spec):
    return spec.to_dict()["fitted"]["ledger"]


@pytest.fixture
def files(cli):
    Path("m.yaml").write_text(TEXT)
    for name, frame in zip("abcd", (A, B, C, D), strict=True):
        frame.to_csv(f"{name}.csv", index=False)
    cli("fit", "m.yaml", "a.csv")


def test_repeated_update_is_skipped(cli, files):
    cli("fit", "m.yaml", "b.csv", "--update")
    before = Path("m.yaml").read_text()
    B.sort_values("size").iloc[:, ::-1].to_parquet("sorted.parquet")
    B.to_csv("german.csv", sep=";", decimal=",", index=False)
    B.to_json("b.jsonl", orient="records", lines=True)
    for name in "b.csv", "sorted.parquet", "german.csv", "b.jsonl":
        assert f"note: {name}: skipped" in cli("fit", "m.yaml", name, "--update", "--decay", 0.5).stderr
    assert Path("m.yaml").read_text() == before and ".csv" not in before
    cli("fit", "m.yaml", "b.csv", "--update", "--check")
    cli("fit", "m.yaml", "a.csv", "c.csv", "./c.csv", "--update")
    assert_fitted_on(nbspec.load("m.yaml"), A, B, C)
    cli("fit", "m.yaml", "c.csv", "--update", "--allow-repeats")
    assert_fitted_on(nbspec.load("m.yaml"), A, B, C, C)


def test_fit_counts_each_file_once(cli, files):
    cli("fit", "m.yaml", "a.csv", "./a.csv")
    assert_fitted_on(nbspec.load("m.yaml"), A)
    pd.concat([A, B]).to_csv("all.csv", index=False)
    assert "already in an earlier file" in cli("fit", "m.yaml", "all.csv", "a.csv", status=1).stderr
    cli("fit", "m.yaml", "a.csv", "a.csv", "--allow-repeats")
    assert_fitted_on(nbspec.load("m.yaml"), A, A)


def test_rows_are_recognised_however_they_are_split(cli, files):
    pd.concat([B, A]).to_csv("all.csv", index=False)
    for first, second in (["all.csv"], ["a.csv", "b.csv"]), (["a.csv", "b.csv"], ["all.csv"]):
        Path("m.yaml").write_text(TEXT)
        cli("fit", "m.yaml", *first)
        for options in [], ["--update"]:
            assert "m.yaml is unchanged" in cli("fit", "m.yaml", *second, *options).stderr


def test_digest_and_sketch_are_independent_of_batching_and_source_type(tmp_path):
    frame = make_frame(9, 70_000).drop(columns="note")
    spec = make_spec({"size": "lognormal", "city": "categorical", "bike": "bernoulli"}, target="label")
    frame["size"] = frame["size"].abs() + 1
    frame.to_parquet(tmp_path / "d.parquet", row_group_size=5000)
    expected = get_ledger(spec.fit(frame))
    for data in frame.sort_values("size"), pl.from_pandas(frame), tmp_path / "d.parquet":
        assert get_ledger(spec.fit(data)) == expected


def test_saved_digests_keep_their_meaning():
    rows = [{"size": 1.5, "visits": 2, "city": "Graz", "car": 1, "bike": None, "note": "red", "label": "no"}]
    assert get_ledger(SPEC.fit(rows)) == {
        "batches": [{"rows": 1, "digest": "66b2b4ce65", "sketch": "gAAA6B9q"}]
    }


def test_rows_in_the_same_bins_are_different_batches(tmp_path):
    spec = make_spec({"x": {"type": "categorical", "edges": [0]}}, target="y")
    for value in 1, 2, 4:
        (tmp_path / "d.csv").write_text(f"x,y\n{value},a\n")
        spec = spec.update(tmp_path / "d.csv")
    assert get_row_count(spec) == 3


@pytest.mark.parametrize(
    ("row_count", "shared_count"), [(100, 100), (100, 50), (100, 25), (20_000, 4000), (6, 6)]
)
def test_overlap_error_estimates_shared_rows(row_count, shared_count):
    old, new = make_frame(10, row_count), make_frame(11, row_count)
    export = pd.concat([old[:shared_count], new])
    with pytest.raises(DataError) as error_info:
        SPEC.fit(old).update(export if row_count > 6 else pd.concat([export, A]))
    assert error_info.value.code is ErrorCode.OVERLAPPING_ROWS
    assert int(error_info.value.message.split()[1].replace(",", "")) == pytest.approx(shared_count, rel=0.4)
    assert get_row_count(SPEC.fit(old).update(export, allow_repeats=True)) == 2 * row_count + shared_count


@pytest.mark.parametrize("level_count", [3, 30, 300, 3000, 30_000])
@pytest.mark.parametrize("is_aggregated", [False, True])
def test_few_distinct_rows_raise_no_false_alarm(level_count, is_aggregated):
    rng = np.random.default_rng(level_count)
    spec, total = make_spec({"x": "poisson"}, target="y"), 0
    for row_count in rng.choice([30, 100, 3000], 25):
        frame = pd.DataFrame(
            {"x": rng.integers(level_count, size=row_count), "y": rng.integers(2, size=row_count)}
        )
        counts = frame.value_counts().reset_index()
        spec = spec.update(counts, sample_weight=counts["count"]) if is_aggregated else spec.update(frame)
        total += row_count
    assert get_row_count(spec) == total


def test_batches_that_can_recur_by_chance_are_always_added():
    record = A.iloc[0].to_dict()
    assert_fitted_on(apply_updates(BASE, record, record, B[:5], B[:5]), A, A[:1], A[:1], B[:5], B[:5])
    flags = {"x": [0, 1] * 50, "y": [0] * 100}
    assert get_row_count(make_spec({"x": "bernoulli"}, target="y").fit(flags).update(flags)) == 200
    assert BASE.update(pl.from_pandas(A)).fitted is BASE.fitted


def test_arrays_are_recorded_by_their_statistics():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 3)), rng.integers(2, size=200)
    spec = nbspec.loads(make_array_spec("gaussian", 3).fit(X[:100], y[:100]).update(X[100:], y[100:]).dumps())
    assert [list(batch) for batch in get_ledger(spec)["batches"]] == [["rows", "digest"]] * 2
    frame = pd.DataFrame(X[:100], columns=["x0", "x1", "x2"])
    assert spec.update(X[:99:-1], y[:99:-1]).update(frame, y[:100]).merge(spec).to_dict() == spec.to_dict()
    assert len(get_ledger(spec.remove(X[100:], y[100:]))["batches"]) == 1
    from_frame = make_array_spec("gaussian", 3).fit(frame, y[:100])
    assert from_frame.update(X[:100], y[:100]).fitted is from_frame.fitted


def test_long_history_stays_short_and_idempotent():
    rng = np.random.default_rng(0)
    batches = [{"x": rng.normal(size=30), "y": np.arange(30) % 2} for _ in range(400)]
    spec = nbspec.loads(apply_updates(make_spec({"x": "gaussian"}, target="y"), *batches[:-1]).dumps())
    before, after = spec.dumps(), spec.update(batches[-1]).dumps()
    assert len(after) < 9000 and after.count("\n") < 80
    assert sum(line[0] in "+-" for line in unified_diff(before.splitlines(), after.splitlines())) <= 20
    assert apply_updates(spec, batches[0], batches[200]).fitted is spec.fitted
    with pytest.raises(DataError, match="already in the fit"):
        spec.update(pd.concat(map(pd.DataFrame, batches[:300])))
    assert_fitted_on(spec.remove(batches[0]), *map(pd.DataFrame, batches[1:-1]))


def test_fit_without_ledger_updates_and_merges():
    base, ours, theirs = (drop_ledger(spec) for spec in (BASE, BASE.update(B), BASE.update(C)))
    assert base.fit(A).fitted is base.fitted and base.update(A).fitted is base.fitted
    assert_fitted_on(apply_updates(base, B, B).merge(base), A, B)
    assert_fitted_on(ours.merge(theirs, base=base), A, B, C)
    assert_fitted_on(ours.update(D).merge(base.update(C), base=base), A, B, C, D)
    assert_fitted_on(base.fit(pd.concat([A, B])).merge(base.update(C), base=base), A, B, C)
    assert_fitted_on(base.merge(drop_ledger(SPEC.fit(B))), A, B)
    assert_fitted_on(ours.remove(B), A)


def test_shared_batches_count_once_in_a_merge():
    updated, account = BASE.update(B), Account()
    assert_fitted_on(BASE.merge(BASE, account=account), A)
    assert account.notes == ["spec 1 already has the rows of spec 2, which count once"]
    assert_fitted_on(BASE.merge(updated), A, B)
    assert_fitted_on(SPEC.fit(pd.concat([A, B])).merge(updated.update(C)), A, B, C)
    assert_fitted_on(updated.merge(BASE.update(C), BASE, SPEC.fit(D)), A, B, C, D)


def test_refit_in_one_batch_merges_with_an_update():
    refit = SPEC.fit(pd.concat([A, B]))
    merged = refit.merge(BASE.update(C), base=BASE)
    assert_fitted_on(merged, A, B, C)
    assert merged.update(C).fitted is merged.fitted
    assert_fitted_on(refit.merge(apply_updates(BASE, B, C), base=BASE), A, B, C)


def test_removal_on_both_sides_counts_once():
    base = BASE.update(B)
    assert_fitted_on(base.remove(B).merge(base.remove(B).update(C), base=base), A, C)
    assert_fitted_on(base.remove(B).merge(base.update(C), base=base), A, C)


def test_branches_with_many_updates_merge():
    frames = [make_frame(seed, 30) for seed in range(10, 50)]
    ours, theirs = apply_updates(BASE, *frames[:20]), apply_updates(BASE, *frames[20:])
    merged = ours.merge(theirs, base=BASE)
    assert_fitted_on(merged, A, *frames)
    assert apply_updates(merged, A, frames[0], frames[20], frames[-1]).fitted is merged.fitted


@pytest.mark.parametrize(
    ("ours", "theirs", "base", "message"),
    [
        (apply_updates(BASE, B, C), apply_updates(BASE, B, D), BASE, "both added the same 100 rows"),
        (BASE.update(B), BASE.update(C), None, "give their common ancestor as the base"),
        (BASE.update(B), BASE.update(pd.concat([B[:60], C])), BASE, r"share about \d\d rows"),
        (BASE, SPEC.fit(pd.concat([A, B])), None, "share about 100 rows"),
        (BASE.update(B), SPEC.fit(make_frame(7, 3000)), BASE, "spec 2 was fitted from scratch on other rows"),
        (SPEC.fit(pd.concat([A, B, C])), BASE, BASE.update(B), "and spec 2 removed rows"),
        (BASE.remove(A[:2]), BASE.remove(A[1:3]), BASE, "removed some of the same rows"),
        (BASE.update(B).remove(B[:30]), BASE, BASE.update(B), "removed some of the same rows"),
    ],
)
def test_undetermined_merge_raises_spec_error(ours, theirs, base, message):
    with pytest.raises(SpecError, match=message):
        ours.merge(theirs, base=base)


def test_removal_equals_fit_without_the_rows(cli, files):
    before = get_ledger(nbspec.load("m.yaml"))
    cli("fit", "m.yaml", "b.csv", "--update")
    assert "on 100 rows in all" in cli("fit", "m.yaml", "b.csv", "--remove").stderr
    assert_fitted_on(nbspec.load("m.yaml"), A)
    assert get_ledger(nbspec.load("m.yaml")) == before
    cli("fit", "m.yaml", "a.csv", "--check")
    assert "does not hold" in cli("fit", "m.yaml", "b.csv", "--remove", status=1).stderr
    assert "no row would remain" in cli("fit", "m.yaml", "a.csv", "--remove", status=1).stderr
    cli("fit", "m.yaml", "a.csv", "--remove", "--update", status=2)


def test_labels_are_corrected_by_removal_and_update():
    wrong = A.assign(label=["yse"] * 30 + list(A.label[30:]))
    spec = SPEC.fit(wrong).remove(wrong[:30]).update(A[:30])
    assert_fitted_on(spec, A)
    assert nbspec.check_fit(spec, A) and spec.update(wrong).fitted is spec.fitted


def test_update_that_undoes_a_removal_is_idempotent(cli, files):
    A[:5].to_csv("x.csv", index=False)
    for option in "--remove", "--update", "--remove", "--update", "--update":
        cli("fit", "m.yaml", "x.csv", option)
    assert_fitted_on(nbspec.load("m.yaml"), A)
    for name, option in ("b.csv", "--update"), ("a.csv", "--remove"), ("x.csv", "--update"):
        cli("fit", "m.yaml", name, option)
    assert_fitted_on(nbspec.load("m.yaml"), B, A[:5])


@pytest.mark.parametrize("labels", [("True", "False", "TRUE"), ("7", "8", "7.0")])
def test_calibrated_fit_keeps_classes_across_spellings(tmp_path, labels):
    spec, paths = make_spec({"x": "categorical"}, target="y", calibrate=True, nbspec=2), []
    for index, names in enumerate([labels[:2], ["Unknown"], labels[:1], labels[2:]]):
        paths.append(tmp_path / f"{index}.csv")
        paths[-1].write_text("x,y\n" + "".join(f"v{index},{name}\n" * 10 for name in names))
        spec = spec.update(paths[-1])
    assert sorted(spec.fitted.rows) == [10, 10, 30]
    assert sorted(spec.remove(paths[3]).remove(paths[1]).fitted.rows) == [10, 20]


def test_removed_rows_can_be_added_again():
    spec = BASE.update(B)
    assert get_ledger(spec.remove(B[:3]).update(B[:3])) == get_ledger(spec)
    assert_fitted_on(spec.remove(B[:60]).update(pd.concat([B[:60], C])), A, B, C)
    assert_fitted_on(spec.remove(B[:60]).remove(B[60:]).update(B), A, B)
    assert_fitted_on(spec.remove(A[:2]).merge(spec.remove(B[:2]).update(C), base=spec), A[2:], B[2:], C)


@pytest.mark.parametrize(
    ("spec", "rows", "message"),
    [
        (BASE.update(B), A.assign(size=A["size"] + 1e-3)[:10], "does not hold"),
        (BASE.update(B).remove(A[:1]), A[:1], "does not hold|already removed"),
        (BASE.update(B).remove(A[:1]), A, "already removed"),
        (nbspec.loads(drop_ledger(BASE).update(A[:30]).remove(A[:30]).dumps()), A[:30], "already removed"),
        (drop_ledger(BASE), A[:1].assign(city="Wien"), '"city"'),
        (drop_ledger(BASE), A[:1].assign(label="maybe"), 'class "maybe"'),
        (drop_ledger(BASE), A[:1].assign(size=99), '"size"'),
        (BASE.update(B, decay=0.5), A[:1], "has decayed"),
        (BASE.update(B[:1].assign(size=1e9)), B[:1].assign(size=1e9), "so extreme"),
    ],
)
def test_impossible_removal_raises_data_error(spec, rows, message):
    with pytest.raises(DataError, match=message) as error_info:
        spec.remove(rows)
    assert error_info.value.code is ErrorCode.ROWS_NOT_HELD


def test_decay_equals_sample_weights(cli, files):
    cli("fit", "m.yaml", "b.csv", "--update", "--decay", 0.5)
    cli("fit", "m.yaml", "c.csv", "--update", "--decay", 0.9)
    spec = nbspec.load("m.yaml")
    assert_fitted_on(spec, A, B, C, weights=[0.45, 0.9, 1])
    assert_fitted_on(spec.remove(B), A, C, weights=[0.45, 1])
    assert_fitted_on(spec.merge(SPEC.fit(D)).remove(B), A, C, D, weights=[0.45, 1, 1])
    assert_fitted_on(
        BASE.update(B, decay=0.3).merge(BASE.update(C), base=BASE), A, B, C, weights=[0.3, 1, 0.3]
    )
    for arguments in ["--decay", 0.5], ["--update", "--decay", 0], ["--update", "--decay", 1.5]:
        cli("fit", "m.yaml", "d.csv", *arguments, status=2)
    assert "decay must be" in cli("fit", "m.yaml", "d.csv", "--update", "--decay", "nan", status=1).stderr


def test_pruned_tokens_update_merge_and_pass_the_check():
    spec = make_spec({"note": {"type": "multinomial", "tokens": {"min_rows": 2}}}, target="y")
    first, second = (
        {"note": notes, "y": [0, 1, 0]} for notes in (["aa bb", "aa", "cc"], ["aa cc", "dd", "dd"])
    )
    updated = spec.fit(first).update(second)
    assert updated.to_dict()["fitted"]["features"]["note"]["counts"] == {"aa": [2, 1], "dd": [1, 1]}
    rows = pd.concat(map(pd.DataFrame, (first, second)))
    assert nbspec.check_fit(updated, rows) and nbspec.check_fit(spec.fit(first).merge(spec.fit(second)), rows)
    assert not nbspec.check_fit(updated, rows.replace("dd", "ee"))
    assert updated.remove(second).to_dict() == spec.fit(first).to_dict()


def test_labels_keep_their_class_across_updates(tmp_path):
    spec, paths = make_spec({"x": "poisson"}, target="y"), []
    for index, labels in enumerate(["True False", "Unknown", "True", "TRUE FALSE Unknown"]):
        paths.append(tmp_path / f"{index}.csv")
        paths[-1].write_text("x,y\n" + "".join(f"{index},{label}\n" for label in labels.split()))
        spec = spec.update(paths[-1])
        assert index == 3 or nbspec.check_fit(spec, paths)
    assert dict(zip(spec.fitted.classes, spec.fitted.rows, strict=True)) == {
        "Unknown": 2,
        "false": 2,
        "true": 3,
    }


def test_validate_rejects_statistics_that_disagree(cli, files):
    cli("validate", "m.yaml", "--fitted")
    for spec, step, message in (
        (BASE, 1, "`ledger` lists 100 rows"),
        (drop_ledger(BASE), -1, "count more rows"),
    ):
        value = spec.to_dict()
        value["fitted"]["rows"][0] += step
        nbspec.Spec.from_dict(value).save("bad.yaml")
        assert message in cli("validate", "bad.yaml", status=1).stderr
    Path("m.yaml").write_text(TEXT)
    cli("validate", "m.yaml")
    assert "not fitted" in cli("validate", "m.yaml", "--fitted", status=1).stderr


@pytest.mark.parametrize(
    ("key", "text"), [("digest", "xyz"), ("digest", "00"), ("sketch", "AAA"), ("sketch", "")]
)
def test_malformed_ledger_raises_spec_error(key, text):
    value = BASE.to_dict()
    value["fitted"]["ledger"]["batches"][0][key] = text
    with pytest.raises(SpecError, match="`ledger` is malformed"):
        nbspec.Spec.from_dict(value)


@pytest.mark.parametrize("settings", ["", "calibrate: true\n"])
def test_invalid_rows_are_skipped_and_reported(cli, files, settings):
    Path("m.yaml").write_text(TEXT + "classes: ['no', 'yes']\n" + settings)
    invalid = pd.concat([B[:1].assign(size="tall"), B[:1].assign(visits=-1), B[:1].assign(label="maybe")])
    Path("dirty.csv").write_text(pd.concat([invalid, A]).to_csv(index=False) + "1,2\n")
    cli("fit", "m.yaml", "dirty.csv", status=1)
    report = cli("fit", "m.yaml", "dirty.csv", "--on-error", "skip").stderr
    assert "4 invalid rows left out" in report and "104 rows read" in report and "no label" not in report
    assert all(f"dirty.csv:{line}:" in report for line in (2, 3, 4, 105))
    assert "m.yaml is unchanged" in cli("fit", "m.yaml", "a.csv").stderr
    invalid.to_csv("dirty.csv", index=False)
    assert (
        "no row is valid"
        in cli("fit", "m.yaml", "dirty.csv", "--update", "--on-error", "skip", status=1).stderr
    )


def test_update_takes_one_record_that_omits_a_key():
    record = {"SIZE": 0.5, "label": "no"}
    expected = pd.DataFrame([{"size": 0.5, "label": "no"}])
    for updated in BASE.update(record), BASE.update([record]), BASE.update({"size": 0.5}, "no"):
        assert_fitted_on(updated, A, expected)
    assert_fitted_on(updated.remove(record), A)
    with pytest.raises(DataError, match="not in the data"):
        BASE.update(expected)


def test_spec_with_nothing_to_learn_is_not_fitted():
    with pytest.raises(SpecError, match="nothing to learn"):
        BASE.freeze().fit(A)
