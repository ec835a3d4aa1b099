"""Classification metrics of a model on labelled data."""

from nbspec.review.evaluate.evaluation import Evaluation
from nbspec.review.evaluate.evaluator import evaluate
from nbspec.review.evaluate.requirements import RequirementError

__all__ = ["Evaluation", "RequirementError", "evaluate"]
