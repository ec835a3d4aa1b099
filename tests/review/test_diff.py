import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import integrate, stats
from sklearn.metrics import accuracy_score, log_loss

import nbspec
from nbspec import Spec
from nbspec.review.diff import diff_specs, format_diff_markdown, format_diff_text
from tests.random_models import generate_random_spec


def make_frozen_spec(feature, classes=("a",), **settings):
    return Spec.from_dict(
        {"nbspec": 1, "classes": classes, "prior": "uniform", "features": {"x": feature}, **settings}
    )


def make_fitted_spec(feature, *pairs, **settings):
    spec = Spec.from_dict({"nbspec": 1, "target": "y", "features": {"x": feature}, **settings})
    return spec.fit([{"x": x, "y": y} for x, y in pairs])


def edit_spec(spec, **settings):
    return Spec.from_dict(spec.to_dict() | settings)


def compute_hellinger(p, q):
    return math.sqrt(1 - np.sqrt(np.multiply(p, q)).sum())


@pytest.fixture
def penguins(models):
    return nbspec.load(models / "penguins.yaml")


@pytest.mark.parametrize("name", ["penguins.yaml", "iris.json", "tickets.yaml", "titanic.yaml"])
def test_yaml_and_json_show_no_change(cli, models, name):
    for syntax in ("json", "yaml"):
        nbspec.load(models / name).save(f"copy.{syntax}")
        assert cli("diff", models / name, f"copy.{syntax}").stdout == "No change in the model.\n"
    assert json.loads(cli("diff", "copy.json", "copy.yaml", "--json").stdout)["changed"] is False


def test_explicit_defaults_and_rounding_are_not_changes(penguins):
    value = penguins.to_dict()
    value["features"]["island"] = {"type": "categorical", "column": "island", "alpha": 1.0, "weight": 1}
    value["fitted"]["features"]["body_mass_g"]["mean"][0] += 1e-10
    assert not diff_specs(penguins, Spec.from_dict(value | {"prior": "empirical", "ddof": 0})).changed


def test_freezing_changes_no_distribution(penguins):
    binned = make_fitted_spec({"type": "categorical", "edges": [1, 2, 3]}, (0, "a"), (2, "b"))
    for spec in (penguins, binned):
        changes = diff_specs(spec, spec.freeze())
        assert not changes.moved and {change.key for change in changes.declaration} == {
            "classes",
            "prior",
            "given",
        }


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_distance_of_densities(family):
    old, new = (
        make_frozen_spec({"type": family, "mean": [m], "variance": [v]}) for m, v in ((0, 0.25), (1, 0.36))
    )
    p, q = (
        stats.norm(m, sd) if family == "gaussian" else stats.lognorm(sd, scale=math.exp(m))
        for m, sd in ((0, 0.5), (1, 0.6))
    )
    overlap = integrate.quad(lambda x: math.sqrt(p.pdf(x) * q.pdf(x)), *p.support())[0]
    (moved,) = diff_specs(old, new).moved
    assert moved.distance == pytest.approx(math.sqrt(1 - overlap))
    assert (moved.shifts[0].before, moved.shifts[0].after) == pytest.approx((p.median(), q.median()))


@pytest.mark.parametrize(
    ("feature", "key", "old", "new", "p", "q"),
    [
        ({"type": "poisson"}, "rate", [2], [5], *(stats.poisson(r).pmf(range(99)) for r in (2, 5))),
        ({"type": "bernoulli"}, "probability", [0.2], [0.5], [0.2, 0.8], [0.5, 0.5]),
        ({"type": "multinomial"}, "probability", [0.2], [0.5], [0.2, 0.8], [0.5, 0.5]),
        ({"type": "categorical"}, "probability", {"p": [1]}, {"p": [0.5], "q": [0.5]}, [1, 0], [0.5, 0.5]),
        ({"type": "categorical"}, "probability", {"p": [1]}, {"q": [1]}, [1, 0], [0, 1]),
        (
            {"type": "categorical", "edges": [0, 1]},
            "probability",
            [[0.5], [1], [0.5]],
            [[0.25], [0.5], [0.25]],
            [0.5, 0, 0.5],
            [0.25, 0.5, 0.25],
        ),
        (
            {"type": "bernoulli", "columns": ["u", "v"]},
            "probability",
            {"u": [0.1], "v": [0.3]},
            {"v": [0.6], "u": [0.2]},
            np.outer([0.1, 0.9], [0.3, 0.7]),
            np.outer([0.2, 0.8], [0.6, 0.4]),
        ),
    ],
)
def test_distance_of_discrete_families(feature, key, old, new, p, q):
    (moved,) = diff_specs(
        make_frozen_spec({**feature, key: old}), make_frozen_spec({**feature, key: new})
    ).moved
    assert moved.distance == pytest.approx(compute_hellinger(p, q))


@given(st.integers(0, 10**6))
def test_distance_is_symmetric_and_bounded(seed):
    old = generate_random_spec(seed, features=11, zeros=0.2)
    new = {**old, "classes": old["classes"][::-1]}
    forward, back = (diff_specs(*map(Spec.from_dict, sides)) for sides in ((old, new), (new, old)))
    distances = {shift.feature: shift.distance for shift in forward.moved}
    assert distances == pytest.approx({shift.feature: shift.distance for shift in back.moved})
    assert list(distances.values()) == sorted(distances.values(), reverse=True)
    assert all(0 < distance <= 1 for distance in distances.values())
    assert json.loads(json.dumps(forward.to_dict(), allow_nan=False))["changed"]
    assert "Features that moved" in format_diff_text(forward)


def test_small_relative_change_prints_enough_digits():
    old, new = (
        make_frozen_spec({"type": "gaussian", "mean": [m], "variance": [1]}) for m in (1e9, 1e9 + 0.25)
    )
    assert "1,000,000,000 -> 1,000,000,000.25" in format_diff_text(diff_specs(old, new))


def test_added_and_removed_names():
    old = make_fitted_spec("categorical", ("p", "a"), ("q", "b"), ("p", "b"))
    new = edit_spec(old, features={"x": "categorical", "z": {"type": "categorical", "column": "x"}})
    value = json.loads(
        json.dumps(diff_specs(old, new.fit({"x": list("prr"), "y": list("bbc")}), min_rows=1).to_dict())
    )
    assert value["classes"] == {"added": ["c"], "removed": ["a"]}
    assert value["features"] == {"added": ["z"], "removed": []}
    assert value["levels"] == {"x": {"added": ["r"], "removed": ["q"], "rare_added": 0, "rare_removed": 0}}
    assert {change["class"]: tuple(change["rows"].values()) for change in value["priors"]} == {
        "a": (1, None),
        "c": (None, 1),
    }


def test_declaration_changes(penguins):
    features = {**penguins.to_dict()["features"], "sex": {"type": "categorical", "weight": 0.5}}
    new = edit_spec(penguins, features=features, alpha=2, thresholds=0.9, name="birds")
    assert set(diff_specs(penguins, new).declaration) == {
        (None, "alpha", 1, 2),
        (None, "thresholds", None, 0.9),
        (None, "name", "penguins", "birds"),
        ("sex", "weight", 1, 0.5),
    }
    (order,) = diff_specs(
        penguins, edit_spec(penguins, features=dict(reversed(features.items())))
    ).declaration[1:]
    assert order.key == "column order"


def test_classes_that_change_type_are_the_same_classes():
    old = make_fitted_spec("categorical", ("p", 1), ("q", 2))
    changes = diff_specs(old, old.update([{"x": "p", "y": "other"}]))
    assert (changes.classes.added, changes.classes.removed) == (("other",), ())
    assert changes.declaration == ((None, "classes", [1, 2], ["1", "2", "other"]),)


def test_unfitted_or_stale_side_reports_state(penguins):
    stale = edit_spec(penguins, missing_values=[])
    assert "the model is stale" in format_diff_text(diff_specs(penguins, stale))
    assert diff_specs(Spec(penguins.declaration), penguins).state.before == "not fitted"


def test_calibration_changes(penguins):
    value = penguins.to_dict() | {"calibrate": True}
    value["fitted"]["calibration"] = {"offset": [1, 0, -1], "weights": dict.fromkeys(value["features"], 0.5)}
    changes = diff_specs(penguins, Spec.from_dict(value))
    assert changes.calibration["sex"].after == 0.5
    assert [change.offset.after for change in changes.priors] == [1, 0, -1]


@pytest.fixture
def versions(cli, models, penguins, tmp_path):
    """A model that knows two species, one that knows all three, and the lines of their data."""
    lines = (models / "penguins.csv").read_text().splitlines(keepends=True)
    (tmp_path / "first.csv").write_text("".join(lines[:200]))
    penguins.fit("first.csv").save("old.yaml")
    penguins.save("new.yaml")
    return lines


def run_data_diff(cli, data, *options, **run_options):
    return json.loads(
        cli("diff", "old.yaml", "new.yaml", "--json", "--data", data, *options, **run_options).stdout
    )["data"]


def test_prediction_changes_and_metrics_match_sklearn(cli, models, versions):
    data = models / "penguins.csv"
    labels = [line.partition(",")[0] for line in versions[1:]]
    old, new = (nbspec.load(name).compile() for name in ("old.yaml", "new.yaml"))
    pairs = list(zip(old.predict(data), new.predict(data), strict=True))
    comparison = run_data_diff(cli, data, "--examples", 5)
    assert {(flip["before"], flip["after"]): flip["rows"] for flip in comparison["flips"]} == Counter(
        pair for pair in pairs if pair[0] != pair[1]
    )
    assert (comparison["rows"], comparison["labelled"], len(comparison["examples"])) == (344, 344, 5)
    for example in comparison["examples"]:
        assert (example["before"], example["after"]) == pairs[example["line"] - 2]
        assert example["label"] == labels[example["line"] - 2]
    probabilities = [np.insert(old.predict_proba(data), 1, 0, axis=1), new.predict_proba(data)]
    for side, model, p in zip(("before", "after"), (old, new), probabilities, strict=True):
        assert comparison["accuracy"][side] == pytest.approx(accuracy_score(labels, model.predict(data)))
        assert comparison["log_loss"][side] == pytest.approx(log_loss(labels, p))


def test_data_without_labels_from_a_pipe(cli, models, versions):
    comparison = run_data_diff(
        cli, "-", "--examples", 1, input="".join(line.partition(",")[2] for line in versions)
    )
    assert comparison["flips"] == run_data_diff(cli, models / "penguins.csv")["flips"]
    assert (comparison["accuracy"], comparison["examples"][0]["file"]) == (None, "<stdin>")
    assert run_data_diff(cli, models / "penguins.csv")["examples"] == []
    assert run_data_diff(cli, "-", input=versions[0])["rows"] == 0


def test_abstentions_invalid_rows_weights_and_missing_labels(cli):
    feature = {"type": "categorical", "probability": {"p": [0.9, 0.1], "q": [0.4, 0.6]}}
    make_frozen_spec(feature, ["a", "b"], target="y", on_unseen="error").save("old.yaml")
    make_frozen_spec(
        feature, ["a", "b"], target="y", sample_weight="w", thresholds={"a": 0.5, "b": 0.7}
    ).save("new.yaml")
    comparison = run_data_diff(cli, "-", input="x,y,w\np,,1\np,a,1\nq,b,2\nr,a,5\n")
    assert [tuple(flip.values()) for flip in comparison["flips"]] == [
        (None, "a", "before", 1),
        ("b", None, None, 1),
    ]
    assert (comparison["labelled"], comparison["accuracy"]) == (3, {"before": 3 / 8, "after": 6 / 8})
    assert run_data_diff(cli, "-", input="x,y\np,a\nq,b\n")["accuracy"] == {"before": 1, "after": 0.5}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("39.1", "long", '<stdin>:2: column "bill_length_mm"'), ("Adelie", "Emu", "is not one of the classes")],
)
def test_bad_data_is_an_error(cli, versions, old, new, message):
    text = versions[0] + versions[1].replace(old, new)
    assert message in cli("diff", "old.yaml", "new.yaml", "--data", "-", input=text, status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x>",
        "a|b",
        "a\\|b",
        "`tick``",
        "[a](b)",
        "**b** @team #1",
        "a\n\n# b",
        "end\\",
        "&amp;",
        "\x1b[2J",
    ],
)
def test_users_text_stays_text(cli, tmp_path, text):
    def save_spec(name, levels, **settings):
        spec = Spec.from_dict({"nbspec": 1, "target": "y", "features": {text: "categorical"}, **settings})
        spec.fit({text: levels, "y": [text, "other"]}).save(name)

    save_spec("old.yaml", ["p", "q"])
    save_spec("new.yaml", ["q", text], description=text)
    (tmp_path / "rows.jsonl").write_text(json.dumps({text: "q", "y": text}))
    arguments = ("diff", "old.yaml", "new.yaml", "--data", "rows.jsonl", "--examples", 5, "--min-rows", 0)
    assert "\x1b" not in cli(*arguments).stdout
    markdown = cli(*arguments, "--markdown").stdout
    markdown += "\n" + format_diff_markdown(diff_specs(*[nbspec.load("old.yaml")] * 2), text, text)
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    expected_text = text if text.isprintable() else json.dumps(text)
    assert sum(child.content == expected_text for child in inline if child.type == "code_inline") >= 6
    assert not any(set(child.content) & set("<`|@#&[\\") for child in inline if child.type == "text")


def test_single_occupied_bin_differs_from_empty_bin():
    old, new = (
        make_frozen_spec({"type": "categorical", "edges": [0], "probability": table}, ("a", "b"))
        for table in ([[1, 1], [0, 0]], [[0, 0], [1, 1]])
    )
    assert [shift.distance for shift in diff_specs(old, new).moved] == [1]


def test_wide_characters_keep_columns_aligned():
    old, new = (make_fitted_spec({"type": "poisson"}, *[(1, "東京")] * rows, (1, "Oslo")) for rows in (1, 3))
    assert "  Oslo   1       0.5 -> 0.25\n  東京   1 -> 3  0.5 -> 0.75\n" in format_diff_text(
        diff_specs(old, new)
    )


def test_most_frequent_transition_is_first_example(cli):
    size = 30
    for name, shift in ("old.yaml", 0), ("new.yaml", 1):
        feature = {"type": "gaussian", "mean": [k + shift for k in range(size)], "variance": [1] * size}
        make_frozen_spec(feature, list(range(size))).save(name)
    Path("rows.csv").write_text("\n".join(map(str, ["x", *range(size), size - 1])))
    result = cli("diff", "old.yaml", "new.yaml", "--data", "rows.csv", "--examples", "1", "--json")
    (example,) = json.loads(result.stdout)["data"]["examples"]
    assert (example["before"], example["after"]) == (size - 1, size - 2)


def test_prior_changed_by_rounding_is_printed_once():
    spec = Spec.from_dict({"nbspec": 1, "features": {"x": "categorical"}})
    old, new = (spec.fit({"x": ["u", "u"]}, ["a", "b"], weights) for weights in ([0.1, 0.2], [0.3, 0.6]))
    assert old.parameters.prior.tolist() != new.parameters.prior.tolist()
    assert "0.1 -> 0.3  0.3333\n" in format_diff_text(diff_specs(old, new))


def test_in_memory_data_gives_same_comparison_as_file(models, versions):
    old, new, path = nbspec.load("old.yaml"), nbspec.load("new.yaml"), models / "penguins.csv"
    expected, frame = diff_specs(old, new, path).data, pd.read_csv(path)
    for arguments in [(frame,), (frame.drop(columns="species"), frame["species"])]:
        actual = diff_specs(old, new, *arguments).data
        assert (actual.flips, actual.accuracy) == (expected.flips, expected.accuracy)
    unlabelled = diff_specs(old, new, frame[list(new.compile().columns)].to_numpy())
    assert (unlabelled.data.flips, unlabelled.data.accuracy) == (expected.flips, None)
    assert "Predictions that flip" in unlabelled._repr_html_()


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("feature", ["categorical", {"type": "multinomial", "tokens": {"min_rows": 1}}])
def test_default_output_names_no_rare_level_and_quotes_no_row(cli, feature, frozen):
    common = [(f"common{index}", "ab"[index % 2]) for index in range(24)] * 5
    old = make_fitted_spec(feature, *common, *[("secretold", "a")] * 4, ("secretboth", "a"))
    new = make_fitted_spec(
        feature,
        *common,
        *[("secretnew", "b")] * 4,
        *[("secretboth", "b"), ("public", "b")] * 4,
        ("public", "a"),
    )
    for name, spec in ("old.yaml", old), ("new.yaml", new):
        (spec.freeze() if frozen else spec).save(name)
    Path("rows.csv").write_text("x\nsecretboth\nSECRETNEW\nsecretunseen\n")
    for options in [], ["--json"], ["--markdown"]:
        result = cli("diff", "old.yaml", "new.yaml", "--data", "rows.csv", *options)
        assert "secret" not in (result.stdout + result.stderr).lower()
        assert frozen or feature != "categorical" or "public" in result.stdout
    assert "1 level removed (1 not named)" in cli("diff", "old.yaml", "new.yaml").stdout
    assert "secretnew" in cli("diff", "old.yaml", "new.yaml", "--min-rows", 0).stdout


@pytest.mark.parametrize(
    ("feature", "secret_rows", "settings"),
    [
        ({"type": "multinomial", "tokens": {}}, [("secret " * 5, 1)] * 2, {}),
        ({"type": "bernoulli", "tokens": {"min_rows": 1}}, [("secret", 100)], {"sample_weight": "w"}),
        ("categorical", [("secret", 100)], {"sample_weight": "w"}),
        ("categorical", [("secret", 99.5)], {}),
    ],
)
def test_repeats_and_weights_do_not_count_as_rows(feature, secret_rows, settings):
    spec = Spec.from_dict({"nbspec": 2, "target": "y", "features": {"x": feature}, **settings})
    common = [("left", 1, "a"), ("right", 1, "b")] * 20
    added = [(*row, "a") for row in secret_rows] + [("public", 1, "b")] * 5
    frames = [pd.DataFrame(rows, columns=["x", "w", "y"]) for rows in (common, common + added)]
    old, new = (spec.fit(frame, sample_weight=None if settings else frame["w"]) for frame in frames)
    assert "secret" in diff_specs(old, new, min_rows=0).levels["x"].added
    for sides in (old, new), (new, old), (old.freeze(), new.freeze()):
        if feature != "categorical" or sides[0].fitted:  # a short frozen table counts as authored
            assert "secret" not in json.dumps(diff_specs(*sides).to_dict())
    with_data = diff_specs(old, new, frames[1])
    assert with_data.levels["x"].added == ("public",)
    assert "secret" not in json.dumps(with_data.to_dict())


def test_frequent_token_is_named_without_data():
    spec = Spec.from_dict({"nbspec": 2, "features": {"x": {"type": "multinomial", "tokens": {}}}})
    old = spec.fit({"x": ["left", "right"] * 20}, ["a", "b"] * 20)
    new = old.update({"x": ["public"] * 21 + ["secret " * 10] * 2}, ["a"] * 23)
    assert diff_specs(old, new).levels["x"].added == ("public",)


def test_data_may_lack_the_column_of_a_dropped_feature():
    features = {"x": "categorical", "z": {"type": "categorical", "weight": 0}}
    spec = Spec.from_dict({"nbspec": 2, "target": "y", "features": features})
    spec = spec.fit({"x": list("pq"), "z": list("rs"), "y": list("ab")})
    assert not diff_specs(spec, spec, {"x": list("pq")}).changed


def test_incomparable_given_tables_name_no_token():
    old, new = (
        make_frozen_spec({"type": family, "tokens": {}, "probability": {token: [0.5]}})
        for family, token in (("bernoulli", "secretold"), ("multinomial", "secretnew"))
    )
    assert "secret" not in json.dumps(diff_specs(old, new).to_dict())


@pytest.mark.parametrize("frozen", [False, True])
def test_emptied_bins_are_a_change(frozen):
    feature = {"type": "categorical", "edges": [1, 2]}
    old, middle, new = (
        make_fitted_spec(feature, *[(x, y) for x in values * 50 for y in "ab"])
        for values in ([0, 1, 2], [0, 0, 0], [2, 2, 2])
    )
    if frozen:  # a frozen table does not identify its one occupied bin, and gives no evidence
        old, middle = make_fitted_spec(feature, (0, "a"), (1, "b"), (2, "b")).freeze(), middle.freeze()
        assert diff_specs(old, middle).changed
        return
    (shift,) = diff_specs(old, middle).moved
    assert shift.distance == pytest.approx(compute_hellinger([1 / 3] * 3, [1, 0, 0]))
    assert diff_specs(middle, new).moved[0].distance == pytest.approx(1)


def test_tokens_are_ranked_by_evidence():
    feature = {"type": "multinomial", "tokens": {"binary": True}}
    rows = [("the hello", "ham"), ("the prize", "spam")] * 100 + [("the lunch", "ham")] * 6
    old = make_fitted_spec(feature, *rows)
    additions = (
        [("the prize aaa", "ham")] * 60 + [("aaa bitcoin", "spam")] * 55 + [("the abacus", "spam")] * 5
    )
    difference = diff_specs(old, make_fitted_spec(feature, *rows, *additions))
    assert difference.levels["x"].added[0] == "bitcoin"
    assert {change.level for change in difference.moved[0].shifts[:2]} == {"prize", "bitcoin"}


def test_changed_correction_and_offset_are_reported():
    features = {"x": {"type": "categorical", "edges": [1]}, "z": "gaussian"}
    spec = Spec.from_dict({"nbspec": 2, "features": features}).fit(
        {"x": [0, 1, 0, 1], "z": [1, 2, 3, 5]}, list("aabb")
    )

    def add_calibration(correction, offset):
        mapping = spec.to_dict() | {"calibrate": True}
        mapping["fitted"]["calibration"] = {
            "offset": [0, 0],
            "weights": {"x": 1, "z": 1},
            "corrections": {"x": [[0, 0], [0, correction]]},
            "offsets": {"z": [0, offset]},
        }
        return Spec.from_dict(mapping)

    difference = diff_specs(add_calibration(0.5, 0), add_calibration(2, 0.25))
    assert [tuple(change.values()) for change in difference.to_dict()["scores"]] == [
        ("x", ">= 1", "b", pytest.approx(0.5), pytest.approx(2)),
        ("z", "(offset)", "b", 0, 0.25),
    ]
    assert not difference.moved and "0.5 -> 2" in str(difference)
    frozen_difference = diff_specs(add_calibration(2, 1), add_calibration(2, 1).freeze())
    assert not frozen_difference.moved and not frozen_difference.scores


def test_pair_changes_name_both_cells():
    axes = [{"column": "u", "levels": ["p"]}, {"column": "v", "edges": [1]}]
    spec = Spec.from_dict({"nbspec": 2, "features": {"uv": {"type": "pair", "axes": axes}}})
    columns = {"u": list("ppqq") * 20, "v": [0, 1, 0, 1] * 20}
    difference = diff_specs(spec.fit(columns, list("abba") * 20), spec.fit(columns, list("baab") * 20))
    assert difference.moved[0].distance == pytest.approx(1)
    change = next(change for change in difference.scores if change.cell == "p & < 1")
    assert change.before < 0 < change.after


def test_rare_level_of_pair_axis_is_not_named():
    axes = [{"column": "u", "levels": ["secret", "p"]}, {"column": "v", "edges": [1]}]
    spec = Spec.from_dict({"nbspec": 2, "features": {"uv": {"type": "pair", "axes": axes}}})
    columns = {"u": ["secret", *"ppqq" * 5], "v": [0, *[0, 1] * 10]}
    difference = diff_specs(*(spec.fit(columns, [label, *"abba" * 5]) for label in "ab"))
    assert "p & " in str(difference) and "secret" not in json.dumps(difference.to_dict())


def test_ledger_changes_are_reported(penguins, versions):
    Path("second.csv").write_text("".join([versions[0], *versions[200:]]))
    old = nbspec.load("old.yaml")
    new = old.update("second.csv", decay=0.5)
    assert diff_specs(old, new).to_dict()["batches"] == {"added": 1, "removed": 0, "rows": 145, "decay": 0.5}
    assert "batches added" in str(diff_specs(old, new))
    assert diff_specs(old.update("second.csv"), penguins.fit(["first.csv", "second.csv"])).batches is None
