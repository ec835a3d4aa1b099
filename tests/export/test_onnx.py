import json
import sys

import numpy as np
import onnx
import pytest

from nbspec.export import export
from tests.export.runtimes import build_spec, create_onnx_session

POISSON_FEATURE = {"type": "poisson", "rate": [1, 2]}


def test_graph_has_documented_signature_and_opsets(cli, models, tmp_path):
    cli("export", models / "penguins.yaml", "--to", "onnx", "-o", "model.onnx")
    model, session = (
        onnx.load(tmp_path / "model.onnx"),
        create_onnx_session((tmp_path / "model.onnx").read_bytes()),
    )
    inputs = {tensor.name: (tensor.type, tensor.shape) for tensor in session.get_inputs()}
    assert inputs["island"] == ("tensor(string)", ["N"])
    assert inputs["bill_length_mm"] == ("tensor(double)", ["N"])
    assert [(tensor.name, tensor.type, tensor.shape) for tensor in session.get_outputs()] == [
        ("prediction", "tensor(string)", ["N"]),
        ("probabilities", "tensor(double)", ["N", 3]),
        ("valid", "tensor(bool)", ["N"]),
        ("n_unseen", "tensor(int64)", ["N"]),
    ]
    assert model.ir_version == 7
    assert {opset.domain: opset.version for opset in model.opset_import} == {"": 13, "ai.onnx.ml": 2}


@pytest.mark.parametrize("classes", [["b", "a"], [7, -1], [True, False]])
def test_metadata_preserves_class_types(classes):
    session = create_onnx_session(export(build_spec({"x": POISSON_FEATURE}, classes=classes), "onnx"))
    assert session.get_modelmeta().custom_metadata_map == {"classes": json.dumps(classes)}


def test_input_length_mismatch_raises():
    session = create_onnx_session(export(build_spec({"x": POISSON_FEATURE, "y": POISSON_FEATURE}), "onnx"))
    with pytest.raises(Exception, match="dimensions"):
        session.run(None, {"x": np.ones(1), "y": np.ones(3)})


def test_missing_package_error_names_extra(cli, models, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name in "nbspec.export.onnx", "nbspec.export.onnx.graph", "nbspec.export.onnx.scorer":
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert '".[onnx]"' in cli("export", models / "penguins.yaml", "--to", "onnx", status=1).stderr


def test_level_padded_with_one_space_matches():
    spec = build_spec({"x": {"type": "categorical", "probability": {"a": [0.9, 0.2], "b c": [0.1, 0.8]}}})
    cells = ["a", " a", "a ", " b c ", " ", "z"]
    session = create_onnx_session(export(spec, "onnx"))
    probabilities, unseen = session.run(["probabilities", "n_unseen"], {"x": np.array(cells, object)})
    np.testing.assert_allclose(probabilities, spec.compile().predict_proba({"x": cells}), atol=1e-12)
    assert unseen.tolist() == [0, 0, 0, 0, 0, 1]
