"""The JavaScript reader and export, run by Node and Chromium; the schema under Ajv; the types under tsc."""

import csv
import json
import math
import random
import shutil
import subprocess
import sys
import unicodedata
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import pytest

import nbspec
from nbspec.data.cells import normalize_text
from nbspec.document import schema
from nbspec.export import export
from tests import exact
from tests.browser import launch_chromium, open_page
from tests.random_models import KINDS, VERSION_2_KINDS, generate_random_rows, generate_random_spec

ROOT = Path(__file__).parents[2]
CONFORMANCE_CASES = {
    file.stem: json.loads(file.read_text("utf-8"))
    for file in sorted((ROOT / "schema" / "conformance").glob("*.json"))
}
READER_SOURCE = (ROOT / "nbspec" / "export" / "js" / "reader.js").read_text("utf-8")
LOAD_ERRORS = "return input.map((spec) => { try { load(spec) } catch (error) { return error.message } })"


@pytest.fixture
def run_node(require, tmp_path):
    """Return a function that runs a JavaScript function body, with `input` and `load` in scope."""
    program = require(shutil.which("node"), "Node")
    (tmp_path / "reader.mjs").write_text(READER_SOURCE, "utf-8")

    def run_script(body, input=None):
        script = f"""
            import {{ readFileSync }} from "node:fs";
            import {{ load }} from "./reader.mjs";
            const input = JSON.parse(readFileSync(0, "utf8"));
            console.log(JSON.stringify(await (async () => {{ {body} }})()));"""
        command = [program, "--input-type=module", "-e", script]
        completed = subprocess.run(
            command, input=json.dumps(input).encode(), capture_output=True, cwd=tmp_path
        )
        assert completed.returncode == 0, completed.stderr.decode()
        return json.loads(completed.stdout)

    return run_script


@pytest.fixture
def run_exports(run_node, tmp_path):
    """Return a function that scores each (spec, rows) job with the spec's exported module."""

    def run_jobs(jobs):
        for index, (spec, _) in enumerate(jobs):
            (tmp_path / f"{index}.mjs").write_text(export(spec, "js"), "utf-8")
        body = """return Promise.all(input.map(async (rows, index) => {
            const { predict } = await import(`./${index}.mjs`);
            return rows.map(predict);
        }));"""
        return run_node(body, [rows for _, rows in jobs])

    return run_jobs


def find_node_package(require, name):
    path = ROOT / "node_modules" / name
    require(path.exists(), f"the Node find_node_package {name}")
    return path


def format_class_keys(classes):
    return [name if isinstance(name, str) else json.dumps(name) for name in classes]


def assert_result(result, expected, classes):
    if expected.get("invalid"):
        assert result is None, expected
        return
    assert result, expected
    probabilities = dict(zip(format_class_keys(classes), expected["probabilities"], strict=True))
    assert result["probabilities"] == pytest.approx(probabilities, abs=1e-9, rel=0), expected
    assert repr(result["prediction"]) == repr(expected["prediction"]), expected
    assert result["unseen"] == expected.get("unseen", result["unseen"]), expected


def assert_matches_python(jobs, run_exports):
    for (spec, rows), results in zip(jobs, run_exports(jobs), strict=True):
        model = spec.compile()
        for row, result in zip(rows, results, strict=True):
            (scored,) = model.score_records([row])
            expected = {
                "invalid": scored["error"],
                "prediction": scored["prediction"],
                "unseen": scored["unseen_count"],
            }
            expected["probabilities"] = list((scored["probabilities"] or {}).values())
            assert_result(result, expected | {"row": row}, model.classes)


def build_spec(classes=("a", "b"), **features):
    return nbspec.Spec.from_dict(
        {"nbspec": 2, "classes": list(classes), "prior": [0.4, 0.6], "features": features}
    )


@pytest.mark.parametrize("file", [name for name in CONFORMANCE_CASES if name != "refused"])
def test_conformance_suite_passes(file, run_node, run_exports):
    cases = CONFORMANCE_CASES[file]
    jobs = [(nbspec.loads(json.dumps(c["spec"])), [row["row"] for row in c["rows"]]) for c in cases]
    runs = [run_exports(jobs)]
    if not file.startswith("full-"):  # the reader alone, on specs that Python has not frozen
        runs.append(
            run_node("return input.map((c) => c.rows.map((r) => load(c.spec).predict(r.row)))", cases)
        )
    for run in runs:
        for case, (spec, _), results in zip(cases, jobs, run, strict=True):
            for row, result in zip(case["rows"], results, strict=True):
                assert_result(result, row | {"case": case["name"]}, spec.parameters.classes)


def test_random_models_match_python(run_exports):
    jobs = []
    for seed in range(30):
        mapping = generate_random_spec(
            seed,
            classes=2 + seed % 7,
            features=11,
            zeros=0.15 * (seed % 3),
            kinds=KINDS + VERSION_2_KINDS * (seed % 2),
        )
        mapping |= [{}, {"thresholds": 0.7}, {"thresholds": {"c1": 0.2}}, {"on_unseen": "error"}][seed % 4]
        jobs.append((nbspec.Spec.from_dict(mapping), generate_random_rows(mapping, seed, rows=40)))
    assert_matches_python(jobs, run_exports)


def test_text_matches_python(run_exports, models):
    with open(models / "tickets.csv", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    rng = random.Random(0)
    fragments = [
        *"aAbİıΣσςßǅ_9²日𝒳😀 .'-\u0301\u0307\u00a0\u2003\u200d",
        "the",
        "THE",
        "🇩🇪",
        "❤️",
        "👍🏽",
        "so\xadft",
        "\t ",
        "ΟΔΟΣ",
        "हिन्दी",
    ]
    rows += [
        {"message": "".join(rng.choices(fragments, k=rng.randrange(12))), "team": rng.choice(["x", "y"])}
        for _ in range(200)
    ]
    jobs = []
    for feature in (
        {"type": "multinomial", "tokens": {}},
        {"type": "multinomial", "tokens": {"max_ngram": 3, "min_length": 1, "stop_words": ["THE", "ß"]}},
        {"type": "multinomial", "tokens": {"binary": True, "lowercase": False}, "complement": True},
        {"type": "bernoulli", "tokens": {"min_length": 3, "max_ngram": 2}},
        {"type": "bernoulli", "tokens": {}, "alpha": 0},
        {"type": "multinomial", "tokens": {"word_rules": 2, "char_ngrams": [2, 4], "normalize_length": True}},
        {"type": "multinomial", "tokens": {"char_ngrams": [4, 5], "char_scope": "text", "words": False}},
        {"type": "bernoulli", "tokens": {"word_rules": 2, "max_ngram": 2, "char_ngrams": [5, 5]}},
    ):
        version = 2 if "char_ngrams" in feature["tokens"] else 1
        spec = nbspec.Spec.from_dict({"nbspec": version, "target": "team", "features": {"message": feature}})
        jobs.append((spec.fit(rows[::2]), rows))
    assert_matches_python(jobs, run_exports)


def test_lowercasing_matches_format_for_every_character(run_node):
    """The reader lowercases whole strings, and relies on there being only two exceptions."""
    cased = [c for c in map(chr, range(sys.maxunicode + 1)) if c.lower() != c and c.isalpha()]
    words = {c: "".join(d.lower()[0] for d in unicodedata.normalize("NFC", f"q{c}")) for c in cased}
    table = {word: [0.9, 0.1] for word in words.values()}
    spec = build_spec(t={"type": "multinomial", "tokens": {}, "probability": table}).freeze().to_dict()
    body = (
        "const m = load(input[0]); return input[1].filter((c) => m.predict({t: 'q' + c}).prediction != 'a')"
    )
    assert len(cased) > 1000
    assert run_node(body, [spec, cased]) == []


def test_case_folding_matches_python_for_every_character(run_node, tmp_path):
    """The keys may differ, but must group the characters in the same way."""
    characters = [
        c for c in map(chr, range(sys.maxunicode + 1)) if len({c, c.lower(), c.upper(), c.casefold()}) > 1
    ]
    texts = sorted({f"q{text}" for c in characters for text in (c, c.lower(), c.upper(), c.casefold())})
    (tmp_path / "fold.mjs").write_text(READER_SOURCE + "export { foldText };", "utf-8")
    keys = run_node('return input.map((await import("./fold.mjs")).foldText)', texts)
    expected_keys = list(map(normalize_text, texts))
    assert len(set(zip(keys, expected_keys, strict=True))) == len(set(keys)) == len(set(expected_keys)) > 1000


def test_record_keys_match_as_in_python(run_exports):
    feature = {"type": "poisson", "rate": [1, 5]}
    spec = build_spec(**dict.fromkeys(["Größe", "id", "ID"], feature))
    rows = [{"GRÖSSE": 9}, {" größe ": 9}, {"Größe": 0, "größe": 9}, {"größe": 1, "GRÖSSE": 9}]
    rows += [{"id": 9}, {"Id": 9}, {"Größe": None, "größe": 9}]
    assert_matches_python([(spec, rows)], run_exports)


def test_random_formatted_numbers_match_python(run_exports):
    rng = random.Random(0)
    fragments = [*"01595,.,. '’-−+()<>≤$%\xa0e", "000", "234", "12", "<=", "US$", "inf", "NA", "true"]
    rows = [{"x": "".join(rng.choices(fragments, k=rng.randint(1, 4)))} for _ in range(700)]
    jobs = []
    for number_format in (
        {"unit": ["$", "US$"], "thousands": ","},
        {"unit": "%", "thousands": ".", "censored": True},
        {"thousands": " ", "decimal": ","},
        {"thousands": "'", "censored": True},
    ):
        settings = {"number_format": number_format, "missing_values": [12, "5,"]}
        gaussian = {"type": "gaussian", "mean": [0, 1], "variance": [900, 901], **settings}
        bins = {
            "type": "categorical",
            "edges": [0, 0.05, 5],
            "scores": [[k, 0] for k in range(4)],
            **settings,
        }
        jobs += [(build_spec(x=gaussian), rows), (build_spec(x=bins), rows)]
    assert_matches_python(jobs, run_exports)


def test_random_dates_match_python(run_exports):
    rng, jobs = random.Random(0), []
    for date_format in "%d/%m/%Y %H:%M", "%b %d, %y %I:%M %p", "%Y%m%d%H", "%d %B %Y %H%M%S.%f %z":
        times = [
            datetime(1, 1, 1, tzinfo=UTC) + timedelta(hours=rng.randrange(10**7, 2 * 10**7))
            for _ in range(60)
        ]
        texts = [time.strftime(date_format) for time in times] + [time.isoformat() for time in times[:20]]
        indices = [rng.randrange(len(text)) for text in texts]
        texts += [
            text[:i] + rng.choice(["", *"0139 x"]) + text[i + 1 :].upper()
            for text, i in zip(texts, indices, strict=True)
        ]
        rows = [{"x": text, "y": rng.choice([*texts[:40], "NA", None])} for text in texts]
        features = {
            part: {
                "type": "poisson",
                "column": "x",
                "rate": [5, rate],
                "date": {"format": date_format, "part": part},
            }
            for part, rate in (("month", 5.1), ("weekday", 5.3), ("hour", 4.9))
        }
        days = {
            "type": "gaussian",
            "mean": [0, 1e4],
            "variance": [1e9, 1e9],
            "date": {"format": date_format, "since": "y"},
        }
        jobs.append((build_spec(x=days, **features), rows))
    assert_matches_python(jobs, run_exports)


def test_explain_splits_text_by_token(run_node):
    table = {"aa": [0.5, 0.1], "bb": [0.2, 0.4]}
    feature = {"type": "multinomial", "tokens": {"normalize_length": True}, "probability": table}
    spec = build_spec(x=feature | {"weight": 2, "offset": [0, 1]}).freeze().to_dict()
    (contribution,) = run_node("return load(input).explain({ x: 'aa bb zz aa aa' })", spec)
    assert contribution["tokens"] == [
        {"token": "aa", "scores": pytest.approx([3 * math.log(0.5), 3 * math.log(0.1) + 1.5])},
        {"token": "bb", "scores": pytest.approx([math.log(0.2), math.log(0.4) + 0.5])},
    ]


def test_token_table_stays_sparse():
    words = ["".join(letters) for letters in product("abcdefghijklm", repeat=3)]
    spec = nbspec.Spec.from_dict({"nbspec": 1, "features": {"x": {"type": "multinomial", "tokens": {}}}})
    spec = spec.fit({"x": words}, [f"c{index % 100}" for index in range(len(words))])
    assert len(export(spec, "js")) - len(READER_SOURCE) < 2 * len(spec.dumps())


def test_mixed_type_values_and_markers_match_oracle(run_node):
    values = [
        None,
        True,
        0,
        1,
        7,
        7.5,
        -999,
        1e-5,
        1e23,
        "7",
        "007",
        "7.0",
        "7e0",
        "TRUE",
        "y",
        "NA",
        "",
        [1],
    ]
    features = [
        {"type": "poisson", "rate": [1, 2]},
        {"type": "bernoulli", "probability": [0.2, 0.7]},
        {"type": "categorical", "probability": {k: [0.2, 0.1] for k in ("7", "1e-05", str(int(1e23)))}},
    ]
    markers = [[], [7], ["7"], ["007"], [True], [1], ["-999.0"], ["y"], [1e-5]]
    specs = [build_spec(x=f | {"missing_values": m}).freeze().to_dict() for f in features for m in markers]
    results = run_node(
        "return input[0].map((s) => input[1].map((x) => load(s).predict({x})))", [specs, values]
    )
    for spec, row in zip(specs, results, strict=True):
        for value, result in zip(values, row, strict=True):
            assert_result(result, exact.score(spec, {"x": value}) | {"x": value}, "ab")


def test_extreme_values_match_python(run_exports):
    extreme_rows = [{"x": 1e308}, {"x": 1e200}, {"x": 0}, {"x": "\ud83d"}]
    code = 9999999999999999
    levels = {"type": "categorical", "probability": {str(code + 1): [0.9, 0.1]}, "missing_values": [code]}
    jobs = [
        (build_spec(x={"type": "gaussian", "mean": [0, 0], "variance": [1, 1]}), extreme_rows),
        (build_spec(x={"type": "gaussian", "mean": [0, 1], "variance": [1, 1]}), extreme_rows),
        (build_spec(x={"type": "poisson", "rate": [900, 900]}), extreme_rows),
        (build_spec(x={"type": "poisson", "rate": [0, 0]}), extreme_rows),
        (build_spec(x={"type": "bernoulli", "probability": [1, 1]}), extreme_rows),
        (build_spec(x=levels), [{"x": str(code)}, {"x": str(code + 1)}, {"x": "\ud83d"}, {"x": "😀"}]),
        (
            build_spec(x={"type": "multinomial", "tokens": {}, "probability": {"aa": [0.5, 0.4]}}),
            [{"x": "aa " * 50_000}],
        ),
    ]
    assert_matches_python(jobs, run_exports)


def test_javascript_specific_types_are_read(run_node):
    table = {"9007199254740993": [0.9, 0.1]}
    spec = build_spec(constructor={"type": "categorical", "probability": table}).freeze().to_dict()
    body = """const { predict } = load(input), id = 9007199254740993n;
        const rows = [{}, {constructor: undefined}, {constructor: NaN}, {constructor: id},
            new Map([["constructor", id]]), {constructor: Infinity}, {constructor: new Date()}];
        return rows.map((row) => predict(row)?.prediction ?? "invalid");"""
    assert run_node(body, spec) == ["b", "b", "b", "a", "a", "invalid", "invalid"]


def test_non_record_argument_throws_type_error(run_node, models):
    body = """const { predict, explain } = load(input);
        const nonRecords = ["free prize", [{message: "hi"}], new Float64Array(1), Promise.resolve({}), 1, null, undefined];
        return [predict, explain].flatMap((call) => nonRecords.map((value) => {
            try { call(value); } catch (error) { return String(error); }
        }));"""
    (message,) = set(run_node(body, nbspec.load(models / "tickets.yaml").freeze().to_dict()))
    assert message.startswith("TypeError") and '"message"' in message


def test_explain_matches_python_terms_and_reports_problems(run_node, models):
    spec = nbspec.load(models / "penguins.yaml")
    row = {"bill_length_mm": 45, "island": "Dream", "sex": "other"}
    valid_contributions, invalid_contributions = run_node(
        "return input[1].map(load(input[0]).explain)", [spec.freeze().to_dict(), [row, {"body_mass_g": "x"}]]
    )
    terms = spec.compile().terms
    for contribution in valid_contributions:
        expected = terms[contribution["feature"]]([dict.fromkeys(spec.compile().columns) | row])[0]
        assert [s - contribution["scores"][0] for s in contribution["scores"]] == pytest.approx(
            expected - expected[0]
        )
    assert [contribution["feature"] for contribution in valid_contributions if contribution["unseen"]] == [
        "sex"
    ]
    assert [contribution["problem"] for contribution in invalid_contributions if contribution["problem"]] == [
        {"column": "body_mass_g", "reason": "must be a finite number"}
    ]


def test_load_throws_for_unfrozen_spec(run_node, models):
    specs = [nbspec.load(models / name).to_dict() for name in ("penguins.yaml", "titanic.yaml", "iris.json")]
    specs.append(build_spec(x={"type": "poisson", "rate": [1, 2]}).to_dict())
    assert all("--frozen" in message for message in run_node(LOAD_ERRORS, specs))


def test_load_accepts_only_known_format_versions(run_node):
    spec = build_spec(x={"type": "poisson", "rate": [1, 2]}).freeze().to_dict()
    messages = run_node(LOAD_ERRORS, [spec | {"nbspec": version} for version in (1, 2, 3, 0, "1")])
    assert messages[:2] == [None, None]
    assert all("format version 1 or 2" in message for message in messages[2:])


def test_load_throws_for_unknown_key_at_any_depth(run_node):
    table = {"probability": {"aa": [0.5, 0.4]}}
    spec = build_spec(x={"type": "multinomial", "tokens": {}, **table}).freeze().to_dict()
    feature = spec["features"]["x"]
    changes = {
        '"offset"': {"offset": 1},
        '"scale"': {"features": {"x": feature | {"scale": 2}}},
        '"binarize"': {"features": {"x": feature | {"binarize": 2}}},  # a key of another family
        '"stem"': {"features": {"x": feature | {"tokens": feature["tokens"] | {"stem": True}}}},
        '"gamma tokens"': {"features": {"x": feature | {"type": "gamma"}}},
        '"impute"': {"features": {"x": feature | {"on_missing": "impute"}}},
    }
    messages = run_node(LOAD_ERRORS, [spec | change for change in changes.values()])
    for name, message in zip(changes, messages, strict=True):
        assert "does not support" in message and name in message


def test_unsafe_integer_class_raises_spec_error():
    with pytest.raises(nbspec.SpecError, match="9007199254740993 is too large"):
        export(build_spec([1, 2**53 + 1], x={"type": "poisson", "rate": [1, 2]}), "js")


def test_module_omits_descriptions_and_examples(cli, models):
    text = cli("export", models / "penguins.yaml", "--to", "js").stdout
    assert text.startswith(READER_SOURCE)
    assert "Torgersen" in text
    assert "min_probability" not in text
    assert "Antarctic" not in text


def test_names_are_escaped_in_script_element(require):
    names = [
        "</script><script>throw 1</script>",
        "<!--<script>",
        "`${throw 1}`\\",
        "__proto__",
        "*/&'\"\u2028",
    ]
    table = {name: [0.5 if name == other else 0.125 for other in names] for name in names}
    features = {name: {"type": "categorical", "probability": table} for name in names}
    spec = nbspec.Spec.from_dict({"nbspec": 1, "classes": names, "prior": "uniform", "features": features})
    html = f'<script type="module">{export(spec, "js")}; window.predict = predict</script>'
    with launch_chromium(require) as browser, open_page(browser, html) as page:
        for name in names:
            text = page.evaluate(
                "(row) => JSON.stringify(predict(JSON.parse(row)))", json.dumps({name: name})
            )
            assert_result(json.loads(text), {"probabilities": table[name], "prediction": name}, names)


def test_ajv_in_strict_mode_agrees_with_python(run_node, require, models):
    specs = [case["spec"] for name, cases in CONFORMANCE_CASES.items() if name != "refused" for case in cases]
    specs += [nbspec.load(path).to_dict() for path in [*models.glob("*.yaml"), *models.glob("*.json")]]
    expected = [True] * len(specs) + [not case["schema"] for case in CONFORMANCE_CASES["refused"]]
    specs += [case["spec"] for case in CONFORMANCE_CASES["refused"]]
    body = """const { default: Ajv } = await import(input.ajv);
        const validate = new Ajv({ strict: true }).compile(input.schema);
        return input.specs.map((spec) => validate(spec));"""
    ajv = (find_node_package(require, "ajv") / "dist" / "2020.js").as_uri()
    published_schema = json.loads((ROOT / "schema" / "nbspec.schema.json").read_text("utf-8"))
    assert run_node(body, {"ajv": ajv, "schema": published_schema, "specs": specs}) == expected
    assert [not schema.validate_schema(spec) for spec in specs] == expected


def test_types_compile_strictly(run_node, require, models, tmp_path):
    spec = nbspec.load(models / "penguins.yaml")
    (tmp_path / "model.mjs").write_text(export(spec, "js"), "utf-8")
    (tmp_path / "model.d.mts").write_text(export(spec, "js", types=True), "utf-8")
    (tmp_path / "use.mts").write_text("""
        import { classes, columns, explain, load, predict, type Class } from "./model.mjs";
        interface Bird { island: string; body_mass_g?: number }
        const bird: Bird = { island: "Torgersen" };
        const result = predict(bird);
        // @ts-expect-error: an invalid row gives null
        result.prediction;
        // @ts-expect-error: no such class
        result?.probabilities.Emperor;
        const name: Class | null | undefined = result?.prediction;
        const p: number | undefined = result?.probabilities[classes[0]];
        export const other = (spec: unknown) => load<boolean>(spec).predict(new Map())?.probabilities.true;
        export const outputs = [name, p! > 0.9, columns.length, explain(bird)[0].scores.length];
    """)
    tsc = find_node_package(require, "typescript").parent / ".bin" / "tsc"
    command = [tsc, "--strict", "--module", "nodenext", "--target", "es2022", "use.mts"]
    completed = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert completed.returncode == 0, completed.stdout
    assert run_node('return (await import("./use.mjs")).outputs') == ["Adelie", True, 6, 3]
