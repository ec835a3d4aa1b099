"""Importing PMML. Expected values are derived from the standard's formulas, or come from JPMML."""

import json
import math
import shutil
from importlib.util import find_spec
from statistics import NormalDist

import pytest

import nbspec
from nbspec.errors import ErrorCode
from nbspec.export import export
from nbspec.interop.importing import import_model
from nbspec.interop.pmml import read_pmml


def render_counts(**by_class):
    cells = "".join(f'<TargetValueCount value="{name}" count="{n}"/>' for name, n in by_class.items())
    return f"<TargetValueCounts>{cells}</TargetValueCounts>"


def render_pairs(table):
    return "".join(
        f'<PairCounts value="{v}">{render_counts(a=a, b=b)}</PairCounts>' for v, (a, b) in table.items()
    )


def render_statistics(*distributions):
    cells = "".join(
        f'<TargetValueStat value="{name}">{d}</TargetValueStat>'
        for name, d in zip("ab", distributions, strict=False)
    )
    return f"<TargetValueStats>{cells}</TargetValueStats>"


def render_gaussian(mean, variance):
    return f'<GaussianDistribution mean="{mean}" variance="{variance}"/>'


def render_discretize(*intervals, extra=""):
    bins = "".join(
        f'<DiscretizeBin binValue="{name}"><Interval {interval}/></DiscretizeBin>'
        for name, interval in intervals
    )
    return render_derived_field(f'<Discretize field="x" {extra}>{bins}</Discretize>')


def render_derived_field(expression, name="cut"):
    return f'<DerivedField name="{name}" optype="categorical" dataType="string">{expression}</DerivedField>'


def render_document(body, data_type="double", values="", mining="", local="", input="x", threshold=0.001):
    """A model of one input, with three rows of class a to one of b."""
    optype = "categorical" if data_type == "string" else "continuous"
    return f"""<?xml version="1.0"?>
<PMML xmlns="http://www.dmg.org/PMML-4_4" version="4.4">
<Header/>
<DataDictionary>
<DataField name="y" optype="categorical" dataType="string"><Value value="a"/><Value value="b"/></DataField>
<DataField name="x" optype="{optype}" dataType="{data_type}">{values}</DataField>
</DataDictionary>
<NaiveBayesModel modelName="small" functionName="classification" threshold="{threshold}">
<MiningSchema><MiningField name="y" usageType="target"/><MiningField name="x" {mining}/></MiningSchema>
<Output><OutputField name="p" optype="continuous" dataType="double" feature="probability" value="a"/></Output>
<LocalTransformations>{local}</LocalTransformations>
<BayesInputs><BayesInput fieldName="{input}">{body}</BayesInput></BayesInputs>
<BayesOutput fieldName="y">{render_counts(a=30, b=10)}</BayesOutput>
</NaiveBayesModel>
</PMML>
"""


def import_text(text, account=None):
    return read_pmml(text.encode() if isinstance(text, str) else text, "m.pmml", account or nbspec.Account())


def predict_first_class(text, x):
    return next(iter(import_text(text).compile().predict_proba_one({"x": x}).values()))


def compute_posterior(a, b):
    return pytest.approx(3 * a / (3 * a + b), rel=1e-12)


COLOURS = render_pairs({"red": (5, 8), "blue": (15, 0)})
GAUSSIANS = render_statistics(render_gaussian(0, 1), render_gaussian(2, 4))
POISSONS = render_statistics('<PoissonDistribution mean="1"/>', '<PoissonDistribution mean="2.5"/>')
VALID_VALUES = '<Value value="red"/><Value value="blue"/><Value value="green"/>'
SIZES = render_pairs({"low": (1, 4), "mid": (2, 2), "high": (7, 2)})
LOW, MID, HIGH, PRIOR = (
    compute_posterior(0.1, 0.5),
    compute_posterior(0.2, 0.25),
    compute_posterior(0.7, 0.25),
    compute_posterior(1, 1),
)
CUTS = render_discretize(
    ("high", 'closure="openOpen" leftMargin="5"'),
    ("low", 'closure="openClosed" rightMargin="0.1"'),
    ("mid", 'closure="closedClosed" leftMargin="2" rightMargin="5"'),
)


def test_counts_are_normalized_and_zero_becomes_threshold():
    text = render_document(COLOURS, "string")
    assert predict_first_class(text, "red") == compute_posterior(0.25, 1)
    assert predict_first_class(text, "blue") == compute_posterior(0.75, 0.001)
    assert predict_first_class(text, None) == predict_first_class(text, "pink") == PRIOR
    assert predict_first_class(
        text.replace('<TargetValueCount value="b" count="0"/>', ""), "blue"
    ) == compute_posterior(0.75, 0.001)
    assert predict_first_class(render_document(COLOURS, "string", threshold=0), "blue") == 1


def test_threshold_is_floor_on_density():
    account = nbspec.Account()
    assert import_text(render_document(GAUSSIANS), account).declaration.is_frozen
    density = NormalDist(2, 2).pdf(6)
    assert predict_first_class(render_document(GAUSSIANS), 6) == compute_posterior(0.001, density)
    assert predict_first_class(render_document(GAUSSIANS), 60) == PRIOR
    unfloored = render_document(GAUSSIANS, threshold=0)
    assert predict_first_class(unfloored, 6) == compute_posterior(NormalDist(0, 1).pdf(6), density)
    assert import_text(unfloored).to_dict()["nbspec"] == 1
    (note,) = account.notes
    assert "min_density" in note and '"x"' in note
    for text in render_document(GAUSSIANS, threshold=0), render_document(COLOURS, "string"):
        import_text(text, empty_account := nbspec.Account())
        assert empty_account.notes == empty_account.warnings == []


def test_active_field_without_input_raises_spec_error():
    text = (
        render_document(GAUSSIANS)
        .replace("</DataDictionary>", '<DataField name="bits" dataType="string"/></DataDictionary>')
        .replace("</MiningSchema>", '<MiningField name="bits"/></MiningSchema>')
        .replace("<BayesInputs>", '<BayesInputs><Extension name="bits"><Counts/></Extension>')
    )
    with pytest.raises(nbspec.SpecError, match=r'^m\.pmml:9:\d+: "bits": no <BayesInput> reads'):
        import_text(text)
    supplementary = text.replace('name="bits"/>', 'name="bits" usageType="supplementary"/>')
    assert import_text(supplementary) == import_text(render_document(GAUSSIANS))


def test_poisson():
    text = render_document(POISSONS)
    assert predict_first_class(text, 3) == compute_posterior(math.exp(-1), 2.5**3 * math.exp(-2.5))


@pytest.mark.parametrize(
    "text", [render_document(CUTS + SIZES), render_document(SIZES, local=CUTS, input="cut")]
)
def test_bins_keep_closures_and_uncovered_intervals(text):
    expected = {-9: LOW, 0.1: LOW, math.nextafter(0.1, 1): PRIOR, 2: MID, 5: MID, 5.001: HIGH, 9: HIGH}
    assert {x: predict_first_class(text, x) for x in expected} == expected


def test_default_bin_and_infinite_margins():
    cuts = render_discretize(
        ("low", 'closure="openOpen" leftMargin="-INF" rightMargin="0"'), extra='defaultValue="high"'
    )
    assert [predict_first_class(render_document(cuts + SIZES), x) for x in (-1, 0, None)] == [
        LOW,
        HIGH,
        PRIOR,
    ]
    everything = render_discretize(("mid", 'closure="openOpen"'))
    assert [predict_first_class(render_document(everything + SIZES), x) for x in (-1, 1)] == [MID, MID]


def test_renamed_column():
    text = render_document(
        COLOURS, "string", local=render_derived_field('<FieldRef field="x"/>', "colour"), input="colour"
    )
    assert import_text(text).compile().columns == ("x",)
    assert predict_first_class(text, "red") == compute_posterior(0.25, 1)


def test_values_are_compared_in_field_type():
    assert predict_first_class(
        render_document(render_pairs({"1.50": (1, 3), "2e0": (3, 1)})), 1.5
    ) == compute_posterior(0.25, 0.75)
    assert predict_first_class(
        render_document(render_pairs({"1.50": (1, 3), "2e0": (3, 1)})), 2
    ) == compute_posterior(0.75, 0.25)
    assert predict_first_class(
        render_document(render_pairs({"1": (1, 3), "0": (3, 1)}), "boolean"), True
    ) == compute_posterior(0.25, 0.75)


@pytest.mark.parametrize(
    ("data_type", "names", "classes"),
    [
        ("string", "01", ["0", "1"]),
        ("double", ["2.0", "1"], [2, 1]),
        ("boolean", ["true", "0"], [True, False]),
    ],
)
def test_classes_have_the_target_type(data_type, names, classes):
    text = render_document(GAUSSIANS).replace('dataType="string"', f'dataType="{data_type}"')
    text = text.replace('value="a"', f'value="{names[0]}"').replace('value="b"', f'value="{names[1]}"')
    assert repr(import_text(text).to_dict()["classes"]) == repr(classes)


def test_data_dictionary_defines_missing_and_invalid_values():
    values = VALID_VALUES + '<Value value="n/k" property="missing"/>'
    strict = render_document(COLOURS, "string", values)
    assert [predict_first_class(strict, "green"), predict_first_class(strict, "n/k")] == [PRIOR, PRIOR]
    with pytest.raises(nbspec.DataError, match="on_unseen"):
        predict_first_class(strict, "pink")
    for treatment in "asIs", "asMissing":
        assert (
            predict_first_class(
                render_document(COLOURS, "string", values, f'invalidValueTreatment="{treatment}"'), "pink"
            )
            == PRIOR
        )
    with pytest.raises(nbspec.DataError, match="on_missing"):
        predict_first_class(render_document(GAUSSIANS, mining='missingValueTreatment="returnInvalid"'), None)
    assert (
        predict_first_class(render_document(GAUSSIANS, values='<Value value="-9" property="missing"/>'), -9.0)
        == PRIOR
    )


def test_valid_range_is_dropped_with_warning():
    account = nbspec.Account()
    import_text(
        render_document(GAUSSIANS, values='<Interval closure="closedOpen" leftMargin="0"/>', threshold=0),
        account,
    )
    assert account.warnings == ['the file declares some values of "x" invalid; the spec scores them']


def test_version_4_1_from_r():
    """Continuous inputs are in extensions, and a placeholder is the required discrete input."""
    placeholder = f'<BayesInput fieldName="z">{render_pairs({"pseudo": (30, 10)})}</BayesInput>'
    text = (
        render_document(GAUSSIANS)
        .replace("4_4", "4_1")
        .replace("<BayesInputs>", "<BayesInputs><Extension>")
        .replace("</BayesInputs>", f"</Extension>{placeholder}</BayesInputs>")
        .replace("</DataDictionary>", '<DataField name="z" dataType="string"/></DataDictionary>')
        .replace("</MiningSchema>", '<MiningField name="z" missingValueReplacement="pseudo"/></MiningSchema>')
    )
    account = nbspec.Account()
    assert import_text(text, account) == import_text(render_document(GAUSSIANS))
    assert 'skipped "z"' in account.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "iso-8859-1", "windows-1252"])
def test_encodings(encoding):
    text = render_document(COLOURS.replace("red", "rosé &amp; &lt;b>"), "string").replace("\n", "\r\n")
    text = text.replace('"1.0"', f'"1.0" encoding="{encoding.removesuffix("-sig")}"')
    assert predict_first_class(text.encode(encoding), "rosé & <b>") == compute_posterior(0.25, 1)


RANGE = '<Interval closure="closedOpen" leftMargin="0"/>'
UNSUPPORTED_INPUTS = {
    "missingValueReplacement": render_document(GAUSSIANS, mining='missingValueReplacement="1"'),
    "outliers": render_document(GAUSSIANS, mining='outliers="asExtremeValues" lowValue="0" highValue="1"'),
    'invalidValueTreatment="asValue"': render_document(
        COLOURS, "string", VALID_VALUES, 'invalidValueTreatment="asValue"'
    ),
    'invalidValueTreatment="asMissing"': render_document(
        GAUSSIANS, values=RANGE, mining='invalidValueTreatment="asMissing"'
    ),
    "mapMissingTo": render_document(
        render_discretize(("low", 'closure="openOpen"'), extra='mapMissingTo="low"') + SIZES
    ),
    "<Apply>": render_document(render_derived_field('<Apply function="ln"/>') + SIZES),
    "UniformDistribution": render_document(
        render_statistics(*['<UniformDistribution lower="0" upper="1"/>'] * 2)
    ),
    "all poisson": render_document(
        render_statistics(render_gaussian(0, 1), '<PoissonDistribution mean="1"/>')
    ),
    "variance must be > 0": render_document(render_statistics(render_gaussian(0, 1), render_gaussian(0, 0))),
    'finite number, got "NA"': render_document(
        render_statistics(render_gaussian(0, 1), render_gaussian(0, "NA"))
    ),
    'class "b" has no distribution': render_document(render_statistics(render_gaussian(0, 1))),
    'class "c" is not in': render_document(COLOURS.replace('"b"', '"c"'), "string"),
    "count must be >= 0, got -1": render_document(render_pairs({"red": (-1, 2)}), "string"),
    'both the level "1"': render_document(render_pairs({"1": (1, 2), "1.0": (2, 1)}), "string"),
    "an empty value": render_document(render_pairs({" ": (1, 2)}), "string"),
    "no <PairCounts>": render_document(""),
    "closure": render_document(render_discretize(("low", 'closure="shut"')) + SIZES),
    "overlap": render_document(CUTS.replace("openOpen", "closedOpen") + SIZES),
    "form a cycle": render_document(GAUSSIANS, local=render_derived_field('<FieldRef field="x"/>', "x")),
}


@pytest.mark.parametrize("reason", UNSUPPORTED_INPUTS)
def test_unsupported_input_error_has_name_and_line(reason):
    with pytest.raises(nbspec.SpecError, match=r'^m\.pmml:(9|11|12):\d+: "x": ') as caught:
        import_text(UNSUPPORTED_INPUTS[reason])
    assert reason in str(caught.value)


INVALID_DOCUMENTS = {
    "not well-formed": render_document(GAUSSIANS)[:-30],
    "no element found": "",
    "not PMML": "<html/>",
    '"TreeModel"': render_document(GAUSSIANS).replace("NaiveBayesModel", "TreeModel"),
    "isScorable": render_document(GAUSSIANS).replace("modelName=", 'isScorable="false" modelName='),
    "has no <BayesOutput>": render_document(GAUSSIANS).replace("BayesOutput", "Other"),
    "threshold must be <= 1, got 2": render_document(GAUSSIANS, threshold=2),
    "sum > 0": render_document(GAUSSIANS).replace('"30"', '"0"').replace('"10"', '"0"'),
    "must be in both": render_document(GAUSSIANS, input="w"),
    "encoding": render_document(GAUSSIANS).replace('"1.0"', '"1.0" encoding="shift_jis"'),
    "features.x.variance": render_document(
        render_statistics(render_gaussian(0, 1), render_gaussian(0, 1e-320))
    ),
    'got "a"': "<PMML>" + "<a>" * 50_000 + "</a>" * 50_000 + "</PMML>",
}


@pytest.mark.parametrize("reason", INVALID_DOCUMENTS)
def test_invalid_file_raises_spec_error(reason):
    with pytest.raises(nbspec.SpecError, match=r"^m\.pmml") as caught:
        import_text(INVALID_DOCUMENTS[reason])
    assert reason in str(caught.value)


def test_no_entity_is_resolved(tmp_path):
    (tmp_path / "other.txt").write_text("red")
    for entity in f'SYSTEM "{(tmp_path / "other.txt").as_uri()}"', '"red"':
        text = render_document(COLOURS, "string").replace("<Header/>", "<Header>&e;</Header>")
        with pytest.raises(nbspec.SpecError, match=r"m\.pmml:2:1: a DOCTYPE is not allowed"):
            import_text(text.replace("<PMML", f"<!DOCTYPE PMML [<!ENTITY e {entity}>]><PMML"))


def test_pmml_export_is_not_importable():
    with pytest.raises(nbspec.SpecError, match="RegressionModel"):
        import_text(export(import_text(render_document(GAUSSIANS)), "pmml"))


def test_import_command_writes_usable_spec(cli, tmp_path):
    (tmp_path / "m.pmml").write_text(render_document(CUTS + SIZES))
    cli("import", "m.pmml", "-o", "m.yaml")
    assert float(cli("score", "m.yaml", input="x\n5\n").stdout.splitlines()[1].split(",")[1]) == MID


def test_import_model_detects_the_format(tmp_path):
    text = render_document(COLOURS, "string")
    (tmp_path / "model").write_text(text, "utf-16")
    assert import_model(tmp_path / "model") == import_model(text.encode()) == import_text(text)
    attribute = {"type": "gaussian", "a": {"mu": 0, "sigma_sq": 1}, "b": {"mu": 2, "sigma_sq": 4}}
    content = json.dumps({"attributes": [attribute], "prior": [0.75, 0.25], "classes": ["a", "b"]}).encode()
    probability = import_model(content, columns=["x"]).compile().predict_proba_one({"x": 1})["a"]
    assert probability == compute_posterior(NormalDist(0, 1).pdf(1), NormalDist(2, 2).pdf(1))


def test_import_model_errors_have_codes(tmp_path):
    for source, code in [
        (tmp_path / "absent.pmml", ErrorCode.READ_FAILED),
        ({}, ErrorCode.INVALID_OPTION),
        (render_document(GAUSSIANS).encode(), ErrorCode.INVALID_OPTION),
    ]:
        with pytest.raises(nbspec.NbspecError) as caught:
            import_model(source, columns=["x"])
        assert caught.value.code is code


def test_import_matches_jpmml(require):
    require(shutil.which("java") and find_spec("jpmml_evaluator"), "JPMML")
    from jpmml_evaluator import make_evaluator
    from jpmml_evaluator.py4j import Py4JBackend

    backend = Py4JBackend()
    try:
        for text, cells in [
            (render_document(COLOURS, "string", VALID_VALUES), ["red", "blue", "green", None]),
            (render_document(GAUSSIANS), [-1.0, 0.5, 3.0, 6.0, -30.0]),
            (render_document(POISSONS, "integer", threshold=0.01), [0, 3, 6, 40]),
            (
                render_document(render_pairs({"red": (1, 50), "blue": (99, 0)}), "string", threshold=0.1),
                ["red", "blue"],
            ),
            (render_document(CUTS + SIZES), [-1.0, 0.1, 0.2, 2.0, 5.0, 5.001, 7.0, 8.0]),
        ]:
            evaluator = make_evaluator(text.encode(), backend)
            expected = [evaluator.evaluate({"x": x})["p"] for x in cells]
            assert [predict_first_class(text, x) for x in cells] == pytest.approx(expected, abs=1e-12)
    finally:
        Py4JBackend.destroyGateway()
