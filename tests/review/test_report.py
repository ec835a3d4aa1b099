"""`nbspec show`: its text, its page in Chromium, and its fragment for notebooks."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix, roc_auc_score

import nbspec
from nbspec.review.ranking import rank
from nbspec.review.report import format_report, page_html, render_notebook_html
from nbspec.review.report.axes import compute_bin_edges, compute_ticks
from nbspec.review.report.context import ReportContext
from nbspec.review.report.histograms import compute_histograms
from nbspec.review.report.number_format import format_number, format_percent
from tests.browser import launch_chromium, open_page
from tests.datasets import make_spec
from tests.random_models import generate_random_rows, generate_random_spec
from tests.review.test_scorecard import make_applications

SUITE = Path(__file__).parents[2] / "schema" / "conformance"
MARKUP_STRINGS = [
    "</script><img src=x onerror=alert(1)>",
    '"><b id=out>',
    "</style>&amp;`${x}`\x1b[2J",
    "__proto__",
]


@pytest.fixture(scope="module")
def browser(require):
    with launch_chromium(require) as chromium:
        yield chromium


@pytest.fixture(scope="module")
def penguins(models):
    with open(models / "penguins.csv") as stream:
        return nbspec.load(models / "penguins.yaml"), list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def markup_model():
    features = {name: {"type": "categorical", "description": name} for name in MARKUP_STRINGS}
    features["words"] = {"type": "multinomial", "tokens": {}, "column": MARKUP_STRINGS[0]}
    rows = [dict.fromkeys([*MARKUP_STRINGS, "<y>"], name) for name in MARKUP_STRINGS]
    value = {
        "nbspec": 1,
        "name": MARKUP_STRINGS[0],
        "description": MARKUP_STRINGS[1],
        "target": "<y>",
        "features": features,
    }
    return nbspec.Spec.from_dict(value).fit(rows), rows


def generate_active_spec(*arguments, **options):
    """Return a random spec in which no feature has weight 0."""
    value = generate_random_spec(*arguments, **options)
    return value | {
        "features": {name: feature | {"weight": 1} for name, feature in value["features"].items()}
    }


def read_probabilities(page):
    cells = page.locator("#result .nb-odds").first.locator(".nb-class, .nb-figure").all_text_contents()
    return dict(zip(cells[::2], cells[1::2], strict=True))


def test_text_report_ranks_features(cli, models):
    lines = cli("show", models / "penguins.yaml").stdout.splitlines()
    assert lines[0] == "penguins: predicts species, 3 classes, 6 features, fitted on 344 rows"
    assert ["Chinstrap", "19.8%", "68"] in map(str.split, lines)
    importance = [line for line in lines if re.search("gaussian|categorical", line)]
    assert [importance[0].split()[0], importance[-1].split()[0]] == ["flipper_length_mm", "sex"]
    assert importance[0].endswith("Adelie: 190, Chinstrap: 196, Gentoo: 217")
    assert re.search(r"shipping +parcel, ", cli("show", models / "tickets.yaml").stdout)
    assert "accuracy" in cli("show", models / "penguins.yaml", "--data", models / "penguins.csv").stdout


def test_long_lists_are_truncated_without_all(cli):
    nbspec.Spec.from_dict(generate_active_spec(0, features=30, kinds=["poisson"])).save("wide.yaml")
    assert "and 5 more" in cli("show", "wide.yaml").stdout
    assert cli("show", "wide.yaml", "--all").stdout.count("poisson") == 30


def test_standard_input_gives_the_same_page(cli, models):
    spec, data = models / "penguins.yaml", models / "penguins.csv"
    cli("show", spec, "--data", data, "--html", "a.html")
    assert cli("show", spec, "--data", "-", "--html", "-", input=data.read_bytes()).stdout_bytes == (
        Path("a.html").read_bytes()
    )
    bad = data.read_text().replace("39.1", "long", 1)
    assert "<stdin>:2" in cli("show", spec, "--data", "-", "--html", "b.html", input=bad, status=1).stderr
    assert not Path("b.html").exists()


def test_errors_leave_input_unchanged(cli, models):
    text = "nbspec: 1\ntarget: y\nfeatures: {x: gaussian}\n"
    Path("new.yaml").write_text(text)
    assert "not fitted" in cli("show", "new.yaml", status=1).stderr
    assert "also an input" in cli("show", "new.yaml", "--html", "new.yaml", status=1).stderr
    assert "needs --data" in cli("show", "new.yaml", "--delimiter", ";", status=2).stderr
    assert (
        "cannot read"
        in cli("show", models / "penguins.yaml", "--data", "no.csv", "--html", "a", status=1).stderr
    )
    assert Path("new.yaml").read_text() == text


@pytest.mark.parametrize("file", [f.name for f in sorted(SUITE.glob("*.json")) if f.stem != "refused"])
def test_conformance_specs_render_finite_numbers(file):
    for case in json.loads((SUITE / file).read_text("utf-8")):
        spec = nbspec.Spec.from_dict(case["spec"])
        blank = dict.fromkeys(spec.compile().columns)
        data = [blank | r["row"] | {"y!": r["prediction"]} for r in case["rows"] if r.get("prediction")]
        page = page_html(spec)
        if data and not spec.fitted:
            page += page_html(nbspec.Spec.from_dict(case["spec"] | {"target": "y!"}), data)
        visible_text = re.sub(r"(?s)<script.*?</script>|<option.*?</option>", "", page) + format_report(spec)
        if not re.search(r"(?i)\b(nan|inf)\b", json.dumps(case["spec"])):
            assert not re.search(r"\b(nan|inf)\b", visible_text), case["name"]


def test_histograms_match_numpy():
    value = generate_active_spec(1, features=11) | {"target": "y", "sample_weight": "w"}
    rows = [
        row | {"y": f"c{index % 3}", "w": 1 + index % 4}
        for index, row in enumerate(generate_random_rows(value, 1, 300))
    ]
    context = ReportContext(nbspec.Spec.from_dict(value))
    histograms = compute_histograms(context, context.ranking, rows)
    assert len(histograms) == 10  # all but the given multinomial of one column
    for importance in (importance for importance in context.ranking if importance.feature.name in histograms):
        feature, distribution = importance.feature, importance.distribution
        cells = [[(r[c], r["w"]) for r in rows[1::3] if r[c] is not None] for c in feature.columns]
        x, w = zip(*cells[0], strict=True)
        if feature.type == "bernoulli":
            expected = [np.average([v > 0.5 for v, _ in c], weights=[k for _, k in c]) for c in cells]
        elif feature.type == "multinomial":
            expected = [sum(v * k for v, k in c) for c in cells]
            expected = np.divide(expected, sum(expected))
        elif feature.edges:
            expected = np.histogram(x, [-np.inf, *feature.edges, np.inf], weights=w)[0] / sum(w)
        elif feature.type == "categorical":
            expected = [sum(k for v, k in cells[0] if v == level) for level in distribution.names]
            expected = np.divide(expected, sum(expected))
        else:
            x = np.log(x) if feature.type == "lognormal" else x
            expected = np.histogram(x, compute_bin_edges(distribution, context.prior > 0), weights=w)[
                0
            ] / sum(w)
        assert histograms[feature.name].get_fractions(len(expected))[:, 1] == pytest.approx(expected), (
            feature.name
        )


def test_shared_multinomial_histogram_uses_joint_total():
    spec = nbspec.Spec.from_dict({"nbspec": 1, "target": "y", "features": dict.fromkeys("uv", "multinomial")})
    data = {"u": [1, 2, 9], "v": [3, 6, 1], "y": ["a", "a", "b"]}
    context = ReportContext(spec.fit(data))
    assert compute_histograms(context, context.ranking[:1], data)["u"].get_fractions().tolist() == [
        [0.25, 0.9]
    ]


def test_numbers_and_ticks():
    assert [format_number(v) for v in (0.12345, 3700.66, 1e15, -0.0)] == ["0.123", "3,701", "1e+15", "0"]
    assert format_number(0.99672, resolution=0.0005) == "0.9967"
    assert [format_percent(p) for p in (0, 1e-9, 0.25, 1 - 1e-9, 1)] == [
        "0%",
        "<0.1%",
        "25.0%",
        ">99.9%",
        "100%",
    ]
    assert compute_ticks(np.array([-5.0, 45.0]))[:2] == [(0.1, "0"), (0.3, "10")]
    assert compute_ticks(np.log([0.1, 1e3 + 1]), is_log=True)[-2] == (pytest.approx(0.75, abs=1e-4), "100")


def test_the_form_scores_as_python_does(browser, penguins):
    spec, _ = penguins
    with open_page(browser, page_html(spec)) as page:
        assert page.inner_text(".nb-prediction").split() == ["Predicts", "Adelie"]  # the first example
        page.get_by_role("button", name="Clear").click()
        page.get_by_label("bill_length_mm").fill("44")
        page.get_by_label("island").select_option("Dream")
        expected = spec.compile().predict_proba_one({"bill_length_mm": 44, "island": "Dream"})
        assert read_probabilities(page) == {name: format_percent(p) for name, p in expected.items()}
        assert "island for" in page.inner_text("#result")
        page.get_by_label("body_mass_g").fill("heavy")
        page.keyboard.press("Enter")
        assert page.inner_text(".nb-prediction") == "body_mass_g must be a finite number."
        assert page.locator("[aria-invalid=true]").count() == 1


def test_the_form_reads_text_and_abstains(browser, models):
    with open_page(browser, page_html(nbspec.load(models / "tickets.yaml"))) as page:
        assert "refund" in page.inner_text(".nb-discriminative")
        page.get_by_label("message").fill("Where is my PARCEL? The courier is late")
        assert "shipping" in page.inner_text(".nb-prediction")
        assert "message: parcel" in page.inner_text("#result")
        page.get_by_label("message").fill("Hello")
        assert page.inner_text(".nb-prediction").startswith("No prediction")


def test_the_page_plots_the_data(browser, penguins):
    spec, rows = penguins
    expected = confusion_matrix([row["species"] for row in rows], spec.compile().predict(rows))
    with open_page(browser, page_html(spec, rows)) as page:
        assert page.locator(".nb-confusion td").all_inner_texts() == list(map(str, expected.ravel()))
        assert page.locator(".nb-tiles strong").first.inner_text() == format_percent(
            expected.trace() / len(rows)
        )
        assert page.locator(".nb-plot circle").count() > 1
        assert page.locator("path.nb-data").count() == page.locator("path.nb-model").count() == 12


@pytest.mark.parametrize(("classes", "features"), [(2, 40), (77, 11)])
def test_page_fits_narrow_and_wide_viewports(browser, classes, features):
    value = generate_active_spec(0, classes, features) | {"target": "y"}
    rows = [
        row | {"y": f"c{index % classes}"} for index, row in enumerate(generate_random_rows(value, 0, 100))
    ]
    html, backgrounds = page_html(nbspec.Spec.from_dict(value), rows), set()
    for width, scheme in (340, "dark"), (1400, "light"):
        with open_page(browser, html, viewport={"width": width, "height": 800}, color_scheme=scheme) as page:
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.locator("h3").count() == features
            assert page.inner_text(".nb-prediction").startswith("Predicts")  # a typical row is valid
            backgrounds.add(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
    assert len(backgrounds) == 2


def test_names_stay_text(browser, markup_model):
    spec, rows = markup_model
    assert "\x1b" not in format_report(spec)
    for html in page_html(spec, rows), render_notebook_html(spec):
        with open_page(browser, html) as page:
            assert page.locator("img, #out").count() == 0
            assert page.text_content("h1") == MARKUP_STRINGS[0]
            assert set(page.locator("h3").all_text_contents()) == {*MARKUP_STRINGS, "words"}
    with open_page(browser, page_html(spec)) as page:
        page.get_by_role("button", name="Clear").click()
        page.get_by_label("__proto__").first.select_option(MARKUP_STRINGS[0])
        assert page.text_content(".nb-prediction .nb-class") == MARKUP_STRINGS[0]


def test_notebook_styles_are_scoped(browser, penguins):
    host = "<h1>a</h1><p>b</p><table><tr><td>c</td></tr></table>"
    styles = """() => [...document.querySelectorAll("html, body, body > :is(h1, p), body > table td")].map((e) =>
        ["font", "color", "margin", "padding", "background"].map((key) => getComputedStyle(e)[key]))"""
    fragment = render_notebook_html(penguins[0])
    assert not re.search(r"<script| id=", fragment)
    with open_page(browser, host) as before, open_page(browser, host + fragment) as after:
        assert after.evaluate(styles) == before.evaluate(styles)
        assert after.locator(".nbspec svg").count() == 12


def test_notebook_shows_compile_error():
    html = render_notebook_html(
        nbspec.Spec.from_dict({"nbspec": 1, "name": "<b>", "features": {"x": "poisson"}})
    )
    assert "not fitted" in html
    assert "<b>" not in html


CREDIT_SPEC = """\
nbspec: 2
target: status
calibrate: true
thresholds: {bad: 0.2}
features:
  # id: categorical     # every value differs
  income: {type: categorical, edges: [-5, 40, 50]}
  home: {type: categorical, on_missing: level}
  postcode: {type: categorical, weight: 0}
  opened: {type: categorical, date: {format: "%d/%m/%Y", part: weekday}}
  both: {type: pair, axes: [{column: income, edges: [45]}, {column: home, levels: [rent]}]}
"""


@pytest.fixture(scope="module")
def credit():
    frame = make_applications().assign(postcode="1010", id=range(1000), branch="north")
    frame["opened"] = np.where(
        (frame["status"] == "bad") & (frame.index % 2 == 0), "13/01/2024", "15/01/2024"
    )
    return nbspec.loads(CREDIT_SPEC).fit(frame), frame


def test_two_class_page_has_validation_figures(browser, credit):
    spec, frame = credit
    is_bad, is_missing = frame["status"] == "bad", frame["income"].isna()
    with open_page(browser, page_html(spec, frame)) as page:
        tiles = page.locator(".nb-tiles strong").all_inner_texts()
        assert (tiles[0], tiles[-1]) == (
            f"{roc_auc_score(is_bad, spec.compile().predict_proba(frame)[:, 0]):.3f}",
            "0.2",
        )
        assert page.locator("svg.nb-plot").count() == 4
        assert set(page.locator("h3").all_inner_texts()) == {"income", "home", "opened", "both"}
        rows = [
            row.split()
            for row in page.locator("section:has(h3:text-is('income')) tbody tr").all_inner_texts()
        ]
        assert rows[0][:4] == ["<", "-5", "0", "–"]  # an empty bin has no event rate
        assert rows[-1] == [
            "(missing)",
            "64",
            rate := format_percent(is_bad[is_missing].mean()),
            "1.00×",
            "64",
            rate,
        ]
        assert page.locator(".nb-heat td").count() == 4
        excluded = page.locator(".nb-reasons td").all_inner_texts()
        assert (excluded[::2], excluded[3]) == (["postcode", "id", "branch"], "every value differs")
        page.get_by_role("button", name="Clear").click()
        page.get_by_label("opened").fill("13/01/2024")
        expected = spec.compile().predict_proba_one({"opened": "13/01/2024"})
        assert read_probabilities(page) == {name: format_percent(p) for name, p in expected.items()}
        page.emulate_media(media="print", color_scheme="dark")
        assert not page.locator("form").is_visible()
        assert page.evaluate("getComputedStyle(document.body).color") == "rgb(27, 32, 48)"


def test_ranking_uses_final_tables(credit):
    spec, _ = credit
    importance, prior = (
        next(item for item in rank(spec) if item.feature.name == "home"),
        spec.parameters.prior,
    )
    posteriors = spec.compile().prior + spec.compile().terms["home"]
    p = nbspec.Model(posteriors).predict_proba({"home": ["owner", "rent"]})
    marginal = importance.distribution.probabilities @ prior
    assert importance.bits == pytest.approx(marginal @ stats.entropy(p, [prior] * 2, base=2, axis=1))
    assert 'Left out: "postcode", "id".' in format_report(spec)


def test_text_page_size_follows_non_zero_counts():
    words = [[f"w{chr(97 + index % 26)}{index // 26}x{token}" for token in range(30)] for index in range(150)]
    spec = make_spec({"text": {"type": "multinomial", "tokens": {}}}).fit(
        {"text": list(map(" ".join, words))}, range(150)
    )
    assert len(page_html(spec)) < 2 * len(spec.dumps()) + 150_000
