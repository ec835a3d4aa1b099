"""The steps that rank the features' contributions to the log odds, as `score --explain` does."""

from collections.abc import Sequence
from typing import NamedTuple

from nbspec.engine.domains import BOOLEAN
from nbspec.engine.inputs import Input, NumericInput, TableInput
from nbspec.engine.model import Model
from nbspec.engine.tokens import TokenInput
from nbspec.errors import SpecError
from nbspec.export.shared.support_checks import build_feature_problem
from nbspec.export.sql.decision import Decision, build_argmax_tests
from nbspec.export.sql.dialects import Dialect
from nbspec.export.sql.input_renderer import InputRenderer
from nbspec.export.sql.limits import IMPOSSIBLE_SCORE
from nbspec.export.sql.steps import Column, Step
from nbspec.export.sql.syntax import (
    render_case,
    render_comment,
    render_greatest,
    render_in_list,
    render_search_tree,
)

NamedRenderer = tuple[InputRenderer[Input], list[str]]
"""A renderer, with the names of the columns that hold its values."""


class Reasons(NamedTuple):
    """Steps, and the result columns `reason_1`, `push_1`, ..., which refer to the columns `inputs`."""

    steps: list[Step]
    results: list[Column]
    inputs: list[str]


def build_reasons(
    model: Model,
    features: Sequence[NamedRenderer],
    scores: Sequence[str],
    decision: Decision,
    count: int,
    toward_index: int | None,
    dialect: Dialect,
) -> Reasons:
    """Return each row's `count` largest contributions, by partial selection sort.

    Without `toward_index`, they are to the log odds of the prediction, and are ranked by magnitude. With it,
    they are to those of that class, and only positive ones are listed.

    Raises:
        SpecError: A feature reads text or several columns, whose reasons are its tokens or columns.
    """
    if problems := [
        build_feature_problem(
            "SQL", component.name, "its reasons are tokens or columns", "remove the option `explain`"
        )
        for component in model.term.components
        if isinstance(component.input, TokenInput) or component.input.value_count > 1
    ]:
        raise SpecError(problems)
    steps = _build_contrast_steps(model, scores, decision, toward_index, dialect)
    count, features = (
        min(count, len(features)),
        [pair for pair in features if pair[0].form and len(scores) > 1],
    )
    pushes = [f"d{number}" for number in range(1, len(features) + 1)]
    values = [name for _, names in features for name in names]
    class_indices = range(len(scores))
    targets = class_indices if toward_index is None else [toward_index]
    references = [index for index in class_indices if index != toward_index]
    columns = [
        Column(
            push,
            f"{_render_class_term(feature, 'target', targets)}\n"
            f"- {_render_class_term(feature, 'reference', references)}",
            render_comment(feature[0].input.feature),
        )
        for push, feature in zip(pushes, features, strict=True)
    ]
    steps.append(
        Step(
            "pushes",
            "Each feature's contribution to the log odds.",
            columns,
            [*values, "target", "reference"],
        )
    )

    magnitudes = pushes if toward_index is not None else [f"ABS({push})" for push in pushes]
    labels = [_render_label(model, feature, dialect) for feature in features]
    ranks: list[str] = []
    results = []
    for rank in range(1, count + 1):
        remaining = [
            render_case([(render_in_list(str(number), ranks), "0")] if ranks else [], magnitude)
            for number, magnitude in enumerate(magnitudes, 1)
        ]
        maximum = Column(f"m{rank}", render_case([("mass > 0", render_greatest([*remaining, "0"], dialect))]))
        steps.append(
            Step(
                f"largest_{rank}", "The largest remaining contribution.", [maximum], [*pushes, *ranks, "mass"]
            )
        )
        tests = build_argmax_tests(remaining, maximum.name, dialect)
        branches = [(f"{remaining[index]} > 0 AND {test}", str(index + 1)) for test, index in tests]
        selected = Column(f"r{rank}", render_case(branches, "0"))
        steps.append(
            Step(f"reason_{rank}", "Its feature's number, or 0.", [selected], [*pushes, *ranks, maximum.name])
        )
        ranks.append(selected.name)
        for name, choices in ("reason", labels), ("push", pushes):
            branches = [(str(number), choice) for number, choice in enumerate(choices, 1)]
            results.append(Column(f"{name}_{rank}", render_case(branches, operand=selected.name)))
    return Reasons(steps, results, [*values, *pushes, *ranks])


def _build_contrast_steps(
    model: Model, scores: Sequence[str], decision: Decision, toward_index: int | None, dialect: Dialect
) -> list[Step]:
    """Return the steps for the class indices `target` and `reference`, which is the best other class."""
    tests = dict.fromkeys([*decision.prediction_tests, *build_argmax_tests(scores, "best", dialect)])
    target = (
        render_case((test, str(index)) for test, index in tests)
        if toward_index is None
        else str(toward_index)
    )
    steps = [
        Step(
            "target",
            "The class that reasons favour.",
            [Column("target", target)],
            [*decision.inputs, *scores, "best"],
        )
    ]
    # Among impossible classes, prefer one that the row excludes to one that the prior excludes.
    floors = [
        IMPOSSIBLE_SCORE / (2 if constant > IMPOSSIBLE_SCORE else 1) for constant in model.term.constant
    ]
    other_scores = [
        render_case(
            [(f"target = {index}", dialect.render_double(2 * IMPOSSIBLE_SCORE))],
            render_greatest([score, dialect.render_double(floor)], dialect),
        )
        for index, (score, floor) in enumerate(zip(scores, floors, strict=True))
    ]
    maximum = Column("second_best", render_greatest(other_scores, dialect))
    reference = render_case(
        (test, str(index)) for test, index in build_argmax_tests(other_scores, maximum.name, dialect)
    )
    comment = "The best other class."
    if len(scores) == 2:
        return [*steps, Step("reference", comment, [Column("reference", "1 - target")], ["target"])]
    return [
        *steps,
        Step("second_best", "The highest score of the other classes.", [maximum], [*scores, "target"]),
        Step("reference", comment, [Column("reference", reference)], [*scores, "target", maximum.name]),
    ]


def _render_class_term(feature: NamedRenderer, class_column: str, class_indices: Sequence[int]) -> str:
    """Return the feature's term in the class `class_column`, which is one of `class_indices`."""
    renderer, names = feature
    branches = [(str(index), renderer.render_term(names, index) or "0") for index in class_indices]
    return f"COALESCE({render_case(branches, operand=class_column) if branches[1:] else branches[0][1]}, 0)"


def _render_label(model: Model, feature: NamedRenderer, dialect: Dialect) -> str:
    """Return the feature's description or name, followed by the label of its bin, level or flag."""
    renderer, (value,) = feature
    component = next(component for component in model.term.components if component.input is renderer.input)
    input, title = renderer.input, component.description or component.name
    if isinstance(input, TableInput):
        cell_labels = list(enumerate(input.cell_labels, 1))
    elif isinstance(input, NumericInput) and input.output_domain == BOOLEAN:
        cell_labels = [(0, "false"), (1, "true")]
    else:
        return dialect.quote_string(title)
    return render_search_tree(
        [(str(code), dialect.quote_string(f"{title}: {label}")) for code, label in cell_labels], value
    )
