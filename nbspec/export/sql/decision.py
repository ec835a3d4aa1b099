"""The steps from class scores to probabilities and a prediction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbspec.engine.decision import TIE_TOLERANCE
from nbspec.engine.model import Model
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.limits import IMPOSSIBLE_SCORE, MIN_POSSIBLE_SCORE
from nbspec.export.sql.steps import Column, Step
from nbspec.export.sql.syntax import render_case, render_greatest, render_sum


class Decision(NamedTuple):
    """Steps, and the results that they give. The column `mass` is NULL exactly if the row is invalid.

    Attributes:
        prediction_tests: (condition, class index) pairs. The first that holds is the prediction.
        inputs: The columns that `prediction` and `probabilities` refer to.
    """

    steps: list[Step]
    prediction_tests: list[tuple[str, int]]
    prediction: str
    probabilities: list[str]
    inputs: list[str]


def build_decision(model: Model, scores: Sequence[str], dialect: Dialect) -> Decision:
    """Return the softmax and the prediction for the columns `scores` and `is_valid`."""
    min_score, labels = (
        dialect.render_double(MIN_POSSIBLE_SCORE),
        list(map(dialect.render_label, model.classes)),
    )
    max_score = render_case([("is_valid = 1", render_greatest([*scores, min_score], dialect))])
    odds = [f"e{number}" for number in range(1, len(scores) + 1)]
    odds_columns = [
        Column(name, _render_exp(f"{score} - best", dialect))
        for name, score in zip(odds, scores, strict=True)
    ]
    thresholds = model.thresholds if isinstance(model.thresholds, Mapping) else {}
    maxima, tests = _build_threshold_tests(
        [thresholds.get(label) for label in model.classes], scores, odds, dialect
    )
    if not thresholds:
        tests = build_argmax_tests(scores, "best", dialect)
    prediction = render_case((condition, labels[index]) for condition, index in tests)
    if not thresholds:
        odds_columns.append(Column("choice", prediction))
    best, mass = (
        Column("best", f"NULLIF({max_score}, {min_score})"),
        Column("mass", f"NULLIF({render_sum(odds)}, 0)"),
    )
    steps = [
        Step("best", "The highest score, or NULL for an invalid row.", [best], [*scores, "is_valid"]),
        Step("odds", "Each class's odds against the highest score.", odds_columns, [*scores, "best"]),
        Step("sums", "The softmax denominator.", [mass], odds),
    ]
    probabilities = [f"{column} / mass" for column in odds]
    if not thresholds:
        return Decision(steps, tests, "choice", probabilities, ["choice", *odds, "mass"])
    comment = "The best of the classes that reach their thresholds, and of those that have none."
    steps.append(Step("thresholds", comment, maxima, [*scores, *odds, "mass"]))
    inputs = [*scores, *odds, "mass", *(column.name for column in maxima)]
    return Decision(steps, tests, prediction, probabilities, inputs)


def build_argmax_tests(values: Sequence[str], maximum: str, dialect: Dialect) -> list[tuple[str, int]]:
    """Return (condition, index) pairs, of which the first to hold is the first value that ties `maximum`."""
    tolerance = dialect.render_double(TIE_TOLERANCE)
    return [(f"{value} >= {maximum} - {tolerance}", index) for index, value in enumerate(values)]


def _build_threshold_tests(
    thresholds: Sequence[float | None], scores: Sequence[str], odds: Sequence[str], dialect: Dialect
) -> tuple[list[Column], list[tuple[str, int]]]:
    """Return the columns with each group's maximum score, and the prediction tests that use them.

    The group of classes that reach their thresholds takes precedence over the group without thresholds.
    """
    min_score, impossible = map(dialect.render_double, (MIN_POSSIBLE_SCORE, IMPOSSIBLE_SCORE))
    groups: dict[str, dict[int, str]] = {"best_reaching": {}, "best_other": {}}
    for index, threshold in enumerate(thresholds):
        is_possible = f"{scores[index]} > {min_score}"
        if threshold is None:
            groups["best_other"][index] = f"{is_possible} AND mass > 0"
        else:
            minimum = dialect.render_double(threshold - TIE_TOLERANCE)
            groups["best_reaching"][index] = f"{is_possible} AND {odds[index]} / mass >= {minimum}"
    maxima, tests = [], []
    for maximum, conditions in groups.items():
        if conditions:
            eligible_scores = [
                render_case([(test, scores[index])], impossible) for index, test in conditions.items()
            ]
            maxima.append(Column(maximum, render_greatest(eligible_scores, dialect)))
            argmax_tests = build_argmax_tests(scores, maximum, dialect)
            tests += [(f"{test} AND {argmax_tests[index][0]}", index) for index, test in conditions.items()]
    return maxima, tests


def _render_exp(exponent: str, dialect: Dialect) -> str:
    if dialect.raises_on_overflow:  # these databases can also raise on a range error in EXP
        return render_case([(f"{exponent} > -700", f"EXP({exponent})")], "0")
    return f"EXP({exponent})"
