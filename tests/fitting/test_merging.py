from fractions import Fraction
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbspec
from nbspec import NbspecWarning, Spec, SpecError
from nbspec.common.account import Account
from nbspec.definition.ledger import SKETCH_SIZE
from tests.fitting.ledger_data import drop_ledger

EVERY_FAMILY = {
    "size": "gaussian",
    "time": "gaussian",
    "same": "gaussian",
    "cost": "lognormal",
    "calls": "poisson",
    "colour": "categorical",
    "band": {"type": "categorical", "column": "size", "edges": [-1, 0, 1, 50]},
    "flag": "bernoulli",
    "big": {"type": "bernoulli", "column": "size", "binarize": 0.5},
    "flags": {"type": "bernoulli", "columns": ["f1", "f2"]},
    "m1": "multinomial",
    "m2": "multinomial",
    "bag": {"type": "multinomial", "columns": ["m2", "m1"], "complement": True},
    "words": {"type": "multinomial", "column": "text", "tokens": {"max_ngram": 2}},
    "has": {"type": "bernoulli", "column": "text", "tokens": {}},
}


def build_spec(features=None, **settings):
    return Spec.from_dict({"nbspec": 1, "target": "y", "features": features or {"x": "gaussian"}, **settings})


def generate_shard(rng, size, labels):
    """Return random records. Only the first is guaranteed to have every value and a weight above 0."""

    def make_row(index):
        cells = {
            "size": rng.normal(),
            "time": 1e9 + rng.normal(),
            "same": 0.1,
            "cost": rng.lognormal(),
            "calls": int(rng.poisson(2)),
            "colour": f"c{rng.geometric(0.3)}",
            **{name: bool(rng.integers(2)) for name in ("flag", "f1", "f2")},
            "m1": int(rng.poisson(1)),
            "m2": rng.random(),
            "text": " ".join(f"w{n}" for n in rng.geometric(0.2, rng.integers(1, 5))),
        }
        cells = {name: None if index and rng.random() < 0.2 else cell for name, cell in cells.items()}
        weight = 0 if index and rng.random() < 0.1 else rng.lognormal(0, 2)
        return {**cells, "y": labels[rng.integers(len(labels))], "w": weight}

    return [make_row(index) for index in range(size)]


@st.composite
def draw_shards(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    labels = draw(st.sampled_from([["a", "b", "c"], [True, False], list(range(12)), [1, 2, 10, "other"]]))
    sizes = draw(st.lists(st.sampled_from([1, 2, 5, 40]), min_size=3, max_size=5))
    spec = build_spec(EVERY_FAMILY, **draw(st.sampled_from([{}, {"sample_weight": "w"}])))
    return spec, [generate_shard(rng, size, labels) for size in sizes]


def reload_spec(spec):
    return nbspec.loads(spec.dumps("json"))


def assert_equals_fit(spec, rows):
    """A refit leaves a spec unchanged only if every value is within the format's rounding tolerance."""
    spec = reload_spec(spec)
    refitted = spec.fit(rows)
    assert refitted.to_dict() == spec.to_dict()
    assert nbspec.validate_spec(spec)
    assert repr(spec.fitted.classes) == repr(Spec(spec.declaration).fit(rows).fitted.classes)


def concatenate_shards(shards):
    return [row for rows in shards for row in rows]


@given(draw_shards())
def test_updates_equal_single_fit(spec_and_shards):
    spec, shards = spec_and_shards
    assert_equals_fit(
        reduce(lambda spec, rows: reload_spec(spec.update(rows)), shards, spec), concatenate_shards(shards)
    )


@given(draw_shards(), st.randoms())
def test_merge_in_any_order_equals_single_fit(spec_and_shards, random):
    spec, shards = spec_and_shards
    fits = [spec.fit(rows) for rows in shards]
    while len(fits) > 1:
        random.shuffle(fits)
        size = random.randint(2, len(fits))
        fits[:size] = [reload_spec(fits[0].merge(*fits[1:size]))]
    assert_equals_fit(fits[0], concatenate_shards(shards))


@given(draw_shards(), st.randoms())
def test_merge_counts_base_once(spec_and_shards, random):
    spec, (first, *remaining_shards) = spec_and_shards
    base = spec.fit(first)
    can_refit = sum(map(len, spec_and_shards[1])) <= SKETCH_SIZE  # or the sketches cannot rule out an overlap
    sides = [
        base,
        *(
            base.fit(rows + first) if can_refit and random.random() < 0.3 else base.update(rows)
            for rows in remaining_shards
        ),
    ]
    random.shuffle(sides)
    assert_equals_fit(sides[0].merge(*sides[1:], base=base), first + concatenate_shards(remaining_shards))


def test_small_updates_change_large_mean():
    rng = np.random.default_rng(0)
    x = 1e9 + rng.normal(size=100_000)
    new_values = 1e9 + 1 + rng.normal(size=200)
    base = one = other = build_spec().fit({"x": x, "y": np.zeros(len(x), int)})
    for a, b in new_values.reshape(-1, 2):
        one, other = one.update([{"x": a, "y": 0}]), other.update([{"x": b, "y": 0}])
    values = [Fraction(value) - 10**9 for value in [*x, *new_values]]
    mean = sum(values) / len(values)
    variance = sum(value**2 for value in values) / len(values) - mean**2
    entry = one.merge(other, base=base).to_dict()["fitted"]["features"]["x"]
    assert entry["mean"][0] - 1e9 == pytest.approx(float(mean), abs=1e-5)
    assert entry["variance"][0] == pytest.approx(float(variance), abs=1e-5)


def test_merged_shards_match_sklearn():
    from sklearn.datasets import load_wine
    from sklearn.naive_bayes import GaussianNB

    x, y = load_wine(return_X_y=True)  # sorted by class, so each generate_shard lacks one
    spec = build_spec({f"x{i}": "gaussian" for i in range(13)}, var_smoothing=1e-9)
    merged = spec.fit(x[100:], y[100:]).merge(spec.fit(x[:100], y[:100]))
    np.testing.assert_allclose(
        merged.compile().predict_proba(x), GaussianNB().fit(x, y).predict_proba(x), atol=1e-11
    )


@pytest.mark.parametrize(
    ("one", "other", "classes"),
    [
        ("2 10", "2 x", ["10", "2", "x"]),
        ("1 2", "1.0 3.0", [1, 2, 3]),
        ("1.0 2.0", "1.0 2.0 2.5", ["1.0", "2.0", "2.5"]),
        ("True False", "True False Maybe", ["False", "Maybe", "True"]),
        ("TRUE", "false", [False, True]),
        ("0 1", "true false", ["0", "1", "false", "true"]),
        ("7", "007", ["007", "7"]),
    ],
)
def test_label_types_are_unified_across_files(tmp_path, one, other, classes):
    paths = [tmp_path / name for name in ("a.csv", "b.csv", "all.csv")]
    for path, labels in zip(paths, (one, other, f"{one} {other}"), strict=True):
        path.write_text("x,y\n" + "".join(f"{len(label)},{label}\n" for label in labels.split()))
    spec = build_spec()
    for a, b in (paths[:2], paths[1::-1]):
        for total in (spec.fit(a).update(b), spec.fit(a).merge(spec.fit(b))):
            assert repr(list(total.fitted.classes)) == repr(classes)
            assert_equals_fit(total, paths[2])


def make_rows(*pairs):
    return [{"x": x, "y": y} for x, y in pairs]


def test_ambiguous_class_spelling_raises_spec_error():
    with pytest.raises(SpecError, match='class true of one fit could be any of "TRUE", "True"'):
        build_spec().fit(make_rows((1, True))).merge(build_spec().fit(make_rows((1, "True"), (2, "TRUE"))))


def test_update_reports_new_classes_and_class_type():
    spec, account = build_spec().fit(make_rows((1, 1), (2, 2))), Account()
    spec.update(make_rows((3, 3)), account=account)
    assert account.notes == ["new class: 3"]
    with pytest.warns(NbspecWarning, match="were 1, 2 and are now text"):
        spec.update(make_rows((3, "three")))


def test_declared_classes_can_grow_but_not_shrink():
    value = build_spec(classes=["b", "a"]).fit(make_rows((1, "a"), (2, "b"))).to_dict()
    grown = Spec.from_dict({**value, "classes": ["c", "b", "a"]}).update(make_rows((3, "c")))
    assert grown.to_dict()["fitted"]["features"]["x"]["mean"] == [3, 2, 1]
    with pytest.raises(SpecError, match="`classes` has changed"):
        Spec.from_dict({**value, "classes": ["c", "a"]}).update(make_rows((3, "c")))


def test_update_accepts_all_missing_values_and_no_rows():
    rng = np.random.default_rng(1)
    first = generate_shard(rng, 20, "ab")
    spec = build_spec(EVERY_FAMILY).fit(first)
    empty = [dict.fromkeys(first[0]) | {"y": "c"}]
    assert_equals_fit(spec.update(empty), first + empty)
    assert spec.update([dict.fromkeys(first[0])]).fitted is spec.fitted


@pytest.mark.parametrize(
    ("features", "settings", "message"),
    [
        ({"x": "poisson"}, {}, '"x": `type` is "poisson" here, but "categorical" in the first spec'),
        ({"x": {"type": "categorical", "edges": [1]}}, {}, '"x": `edges` is'),
        ({"x": {"type": "categorical", "alpha": 2}}, {}, '"x": `alpha` is 2 here, but 1'),
        ({"x": {"type": "categorical", "weight": 2}}, {}, '"x": `weight`'),
        ({"z": {"type": "categorical", "column": "x"}}, {}, '"x" is in the first spec, but not here'),
        ({"x": "categorical"}, {"alpha": 2}, "`alpha` is 2 here"),
        ({"x": "categorical"}, {"relabel": {"q": "a"}}, "`relabel` is"),
        ({"x": "categorical"}, {"prior": "uniform"}, "`prior` is"),
    ],
)
def test_merge_error_names_differing_setting(features, settings, message):
    data = make_rows((1, "a"), (2, "b"))
    with pytest.raises(SpecError, match=message):
        build_spec({"x": "categorical"}).fit(data).merge(build_spec(features, **settings).fit(data))


def test_merge_compares_fixed_parameters_but_not_metadata():
    def fit_with_rate(classes, rate, first_x=1, **settings):
        features = {"x": "gaussian", "n": {"type": "poisson", "rate": rate}}
        return build_spec(features, classes=classes, **settings).fit(
            make_rows((first_x, "a"), (2, "b"), (4, "b"))
        )

    first = fit_with_rate(["a", "b"], [1, 2])
    assert first.merge(fit_with_rate(["b", "a"], [2, 1], 3, name="other", ddof=0)).fitted.rows.tolist() == [
        2,
        4,
    ]
    with pytest.raises(SpecError, match='"n": `rate`'):
        first.merge(fit_with_rate(["b", "a"], [1, 2]))


@pytest.mark.parametrize(
    ("feature", "base", "side"),
    [
        ("gaussian", [1, 2], [1]),
        ("gaussian", [1, 2], [1, 3]),
        ("gaussian", [0, 10], [4, 5, 6]),
        ("gaussian", [1e9, 1e9 + 1], [1e9, 1e9 + 1.01]),
        ("gaussian", [1, None], [1, 2]),
        ("poisson", [5, 5], [1, 1, 1]),
        ("poisson", [1, 1], [1, 2]),
        ("categorical", ["p", "q"], ["p", "r", "r"]),
        ("categorical", ["p", None], ["p", "q"]),
        ({"type": "bernoulli", "columns": ["x"]}, [0, 0], [1, 1, 1]),
        ({"type": "multinomial", "tokens": {}}, ["aa"], ["aa bb"]),
    ],
)
def test_side_that_does_not_extend_base_raises_spec_error(feature, base, side):
    base, side = (build_spec({"x": feature}).fit(make_rows(*((x, "a") for x in xs))) for xs in (base, side))
    for a, b, ancestor in (base, side, base), map(drop_ledger, (side, base, base)):
        with pytest.raises(SpecError, match="fitted from scratch on other rows than the base"):
            a.merge(b, base=ancestor)


def test_unmergeable_fits_raise_spec_error():
    with pytest.raises(SpecError, match="no fit to merge"):
        build_spec().fit(make_rows((1, "a"))).merge(build_spec())
    overflowing = build_spec().fit(make_rows((1, "a")), sample_weight=[1e308])
    with pytest.raises(SpecError, match="too large to sum"):
        overflowing.merge(build_spec().fit(make_rows((0, "a")), sample_weight=[1e308]))


def test_stale_calibration_is_not_updated():
    data = make_rows(*((index, "ab"[index % 2]) for index in range(30)))
    value = build_spec(calibrate=True).fit(data).to_dict()
    del value["fitted"]["calibration"]
    with pytest.raises(SpecError, match="has no calibration"):
        Spec.from_dict(value).update(make_rows((3, "a")))
