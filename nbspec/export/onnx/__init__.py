"""The model as an ONNX graph of standard operators, in float64."""

import json

from nbspec.errors import ErrorCode, SpecError
from nbspec.export.onnx.graph import BOOL, DOUBLE, INT64, STRING, GraphBuilder, TensorTypes
from nbspec.export.onnx.scorer import FORMAT_NAME, ScorerBuilder
from nbspec.export.options import NoOptions
from nbspec.export.shared.typed_model import TypedModel, find_unused_prefix
from nbspec.spec import Spec


def export_onnx(spec: Spec, options: NoOptions) -> bytes:
    """Return the serialized ONNX model, which has one input of shape [N] for each column."""
    model = spec.compile()
    typed_model = TypedModel(model, FORMAT_NAME)
    outputs: TensorTypes = {
        "prediction": (STRING, ["N"]),
        "probabilities": (DOUBLE, ["N", len(model.classes)]),
        "valid": (BOOL, ["N"]),
        "n_unseen": (INT64, ["N"]),
    }
    typed_model.validate_supported(outputs)
    if "" in typed_model.class_names:
        message = "ONNX cannot express a class that is empty text, which means no prediction"
        raise SpecError(message, code=ErrorCode.UNSUPPORTED_FEATURE, hint="rename it")
    inputs: TensorTypes = {
        column: (STRING if column in typed_model.level_columns else DOUBLE, ["N"])
        for column in typed_model.columns
    }
    graph = GraphBuilder(find_unused_prefix("_", typed_model.columns))
    ScorerBuilder(graph, typed_model).add_model()
    name = spec.declaration.name or "model"
    return graph.serialize_model(
        name, inputs, outputs, {"classes": json.dumps(model.classes)}, typed_model.descriptions
    )
