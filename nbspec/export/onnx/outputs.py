"""The nodes that turn scores of shape (classes, rows) into probabilities and a prediction."""

import numpy as np

from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.export.onnx.graph import FLOAT, INT64, GraphBuilder
from nbspec.export.shared.typed_model import TypedModel


def add_outputs(graph: GraphBuilder, typed_model: TypedModel, scores: str, invalid_masks: list[str]) -> None:
    """Add the softmax and the prediction. A non-finite maximum score makes the softmax's sum NaN."""
    add_node, add_reduction = graph.add_node, graph.add_reduction
    class_names, thresholds = typed_model.class_names, typed_model.thresholds
    max_score = add_node("ReduceMax", scores, axes=[0], keepdims=0)
    exponentials = add_node("Exp", add_node("Sub", scores, max_score))
    total = add_node("ReduceSum", exponentials, [0], keepdims=0)
    is_invalid = add_reduction("Or", *invalid_masks, add_node("IsNaN", total))
    is_valid = add_node("Not", is_invalid, output="valid")
    probabilities = add_node("Div", exponentials, add_node("Where", is_invalid, np.nan, total))
    add_node("Transpose", probabilities, output="probabilities")
    is_candidate = is_valid
    if thresholds is not None:
        is_possible = add_node("And", add_node("Greater", scores, -np.inf), is_valid)
        is_above = add_node("GreaterOrEqual", probabilities, thresholds[:, None] - TIE_TOLERANCE)
        meets_threshold = add_node("And", is_possible, is_above)
        none_meets = add_node("Not", graph.add_any_reduction(meets_threshold))
        is_fallback = add_reduction("And", none_meets, np.isnan(thresholds)[:, None], is_possible)
        is_candidate = add_node("Or", meets_threshold, is_fallback)
        scores = add_node("Where", is_candidate, scores, -np.inf)
        max_score = add_node("ReduceMax", scores, axes=[0], keepdims=0)
    is_tied = add_node("GreaterOrEqual", scores, add_node("Sub", max_score, TIE_TOLERANCE))
    is_tied = add_node("And", is_tied, is_candidate)
    # The first tied class has the highest rank. Rank 0 means no prediction.
    class_ranks = np.arange(len(class_names), 0, -1, dtype=np.float32)[:, None]
    ranks = add_node("Mul", add_node("Cast", is_tied, to=FLOAT), class_ranks)
    max_rank = add_node("Cast", add_node("ReduceMax", ranks, axes=[0], keepdims=0), to=INT64)
    add_node("Gather", np.array(["", *reversed(class_names)], object), max_rank, output="prediction")
