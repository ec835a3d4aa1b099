"""Checks that a format can express a model. One SpecError names every unsupported feature."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from nbspec.common.types import format_key
from nbspec.engine.components import TermComponent
from nbspec.engine.domains import BOOLEAN, EXTENDED_REALS, FINITE, NON_NEGATIVE, POSITIVE, Domain
from nbspec.engine.inputs import BinnedInput, CategoricalInput, Input, NumericInput, PairInput
from nbspec.engine.model import Model
from nbspec.engine.tokens import TokenInput
from nbspec.engine.transforms import Binarize, Log, Transform
from nbspec.errors import ErrorCode, Problem, SpecError, quote_value
from nbspec.families.feature import Feature
from nbspec.spec import Spec

_InputSignature = tuple[type[Input], Domain | None, tuple[Transform, ...]]

_SIGNATURES_BY_FAMILY: dict[str, _InputSignature] = {
    "gaussian": (NumericInput, FINITE, ()),
    "lognormal": (NumericInput, POSITIVE, (Log(),)),
    "poisson": (NumericInput, NON_NEGATIVE, ()),
    "multinomial": (NumericInput, NON_NEGATIVE, ()),
    "bernoulli": (NumericInput, BOOLEAN, ()),
    "categorical": (CategoricalInput, None, ()),
    "pair": (PairInput, None, ()),
}


class Rejection(NamedTuple):
    """Why a format cannot express something, and how to correct it."""

    reason: str
    hint: str | None = None


def validate_supported(
    model: Model,
    format_name: str,
    find_errors: Callable[[TermComponent], Iterable[Rejection]],
    forbidden_pattern: str | None,
) -> None:
    """Raise SpecError if `model` reads text, or breaks one of the format's constraints.

    Args:
        model: The model to export.
        format_name: The format's name in messages.
        find_errors: Returns the format's reasons for rejecting one component.
        forbidden_pattern: Matches a character that the format cannot write in a level or a class.
    """

    def iter_errors(component: TermComponent) -> Iterator[Rejection]:
        input = component.input
        if isinstance(input, TokenInput):
            yield Rejection("it reads text", "remove the feature, or export to js or frozen json")
            return
        yield from find_errors(component)
        for leaf in list_leaf_inputs(input):
            if isinstance(leaf, CategoricalInput):
                yield from find_forbidden_characters({*leaf.levels, *leaf.missing_values}, forbidden_pattern)

    problems = [
        build_feature_problem(format_name, component.name, *error)
        for component in model.term.components
        for error in iter_errors(component)
    ]
    problems += [
        Problem(
            f"{format_name} cannot express a class: {reason}", code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint
        )
        for reason, hint in find_forbidden_characters(map(format_key, model.classes), forbidden_pattern)
    ]
    if problems:
        raise SpecError(problems)


def list_leaf_inputs(input: Input) -> Sequence[Input]:
    """Return the axes of a pair, or any other input alone."""
    return input.axes if isinstance(input, PairInput) else [input]


def find_forbidden_characters(texts: Iterable[str], forbidden_pattern: str | None) -> list[Rejection]:
    """Return a rejection for each of `texts` that contains a match of `forbidden_pattern`, sorted."""
    matches = filter(None, map(re.compile(forbidden_pattern).search, texts)) if forbidden_pattern else ()
    return sorted(
        Rejection(f"{quote_value(match.string)} contains the character U+{ord(match[0]):04X}", "rename it")
        for match in matches
    )


def validate_spec_transforms(spec: Spec, format_name: str) -> None:
    """Raise SpecError unless each input is the one implied by `type`, `tokens`, `edges` and `binarize`.

    This is for a format that is written from the frozen spec, whose runtime derives each input from those
    keys. A format that is written from the model gets the same guarantee from its handler tables.
    """
    problems = []
    features = {feature.name: feature for feature in spec.declaration.features}
    for component in spec.compile().term.components:
        feature = features[component.name]
        input_type, domain, transforms = signature = _get_signature(component.input)
        if signature != _get_implied_signature(feature):
            names = [type(transform).__name__ for transform in transforms]
            usage = " and ".join(names) or (
                f"this {type(domain).__name__}" if domain else input_type.__name__
            )
            reason = f"it uses {usage}, which this format does not support in a {feature.type} feature"
            problems.append(build_feature_problem(format_name, feature.name, reason))
    if problems:
        raise SpecError(problems)


def _get_signature(input: Input) -> _InputSignature:
    if isinstance(input, NumericInput):
        return type(input), input.domain, input.transforms
    return type(input), None, ()


def _get_implied_signature(feature: Feature) -> _InputSignature | None:
    if feature.tokens is not None:
        return TokenInput, None, ()
    if feature.edges is not None:
        return BinnedInput, EXTENDED_REALS, ()
    if feature.binarize is not None:
        return NumericInput, FINITE, (Binarize(feature.binarize),)
    return _SIGNATURES_BY_FAMILY.get(feature.type)


def build_feature_problem(
    format_name: str, feature_name: str, reason: str, hint: str | None = None
) -> Problem:
    """Return the problem that `format_name` cannot express a feature, located at the feature's key."""
    message = f"{format_name} cannot express {quote_value(feature_name)}: {reason}"
    return Problem(
        message, ("features", feature_name), at_key=True, code=ErrorCode.UNSUPPORTED_FEATURE, hint=hint
    )
