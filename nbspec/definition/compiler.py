"""Estimating a model's parameters from a declaration and its fit, and compiling them to a Model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Class, Floats, format_key
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.engine.model import Model
from nbspec.engine.terms import Term
from nbspec.errors import ErrorCode, Problem, SpecError, quote_value
from nbspec.families import FAMILIES
from nbspec.families.categorical import get_scores
from nbspec.families.distributions import Distribution
from nbspec.families.family import EstimationContext, FitContext
from nbspec.families.feature import Feature
from nbspec.families.monotonic import project_monotonic
from nbspec.families.read_only import ReadOnlyDict, ReadOnlyFields
from nbspec.families.statistics import ArrayOrTable, NamedTable, Parameters, get_vectors, protect_arrays


@dataclass(frozen=True, eq=False)
class ModelParameters(ReadOnlyFields):
    """A model's final parameters. Its arrays and mappings are read-only.

    Attributes:
        prior: The class probabilities, of shape (classes,).
        offset: The calibration's additive term, of shape (classes,).
        feature_parameters: Each feature's parameters, by name. `scores` is a table in log space, which
            takes precedence over `probability`. `offset` is added, unweighted, for each present value.
        weights: Each feature's declared weight times its calibration weight, by name. It is 1 where that
            product and cell corrections have been folded into `scores`.
    """

    classes: tuple[Class, ...]
    prior: Floats
    offset: Floats
    feature_parameters: Mapping[str, Parameters]
    weights: Mapping[str, float]
    thresholds: Mapping[Class, float] | float | None

    def __post_init__(self) -> None:
        self.prior.setflags(write=False)
        self.offset.setflags(write=False)
        protected = {name: protect_arrays(arrays) for name, arrays in self.feature_parameters.items()}
        object.__setattr__(self, "feature_parameters", ReadOnlyDict(protected))
        object.__setattr__(self, "weights", ReadOnlyDict(self.weights))

    def select_active_features(self, declaration: Declaration) -> Sequence[Feature]:
        """Return the features that affect the scores. If none does, return the first, as a spec needs one."""
        return [
            feature
            for feature in declaration.features
            if self.weights[feature.name] or np.any(self.feature_parameters[feature.name].get("offset", 0))
        ] or declaration.features[:1]


class ComponentSource(NamedTuple):
    """What a TermComponent was compiled from. The arrays of `parameters` follow `classes`.

    `folded_weight` is the part of the feature's weight that is in the component's form.
    """

    declaration: Declaration
    feature: Feature
    parameters: Parameters
    classes: tuple[Class, ...]
    folded_weight: float = 1.0


@np.errstate(all="ignore")
def estimate_parameters(
    declaration: Declaration, fitted: Fitted | None, account: Account | None = None
) -> ModelParameters:
    """Return the model's parameters, and add warnings to `account`.

    Raises:
        SpecError: With the code NOT_FITTED or STALE_FIT, or if the statistics give no valid parameters.
    """
    if fitted is None and not declaration.is_frozen:
        needs_fit = declaration.learned_features or declaration.calibrate
        hint = "run `nbspec fit`" if needs_fit else "give a `prior`, or run `nbspec fit`"
        raise SpecError("the spec is not fitted yet", code=ErrorCode.NOT_FITTED, hint=hint)
    problems = fitted.find_stale_settings(declaration) if fitted else []
    classes = declaration.classes or (fitted.classes if fitted else ())
    thresholds = declaration.resolve_thresholds(classes, problems)
    problems += declaration.validate_monotonic(classes)
    if problems:
        raise SpecError(problems)
    fitted = fitted and fitted.reorder_classes(classes)
    parameters = {feature.name: feature.fixed_parameters or {} for feature in declaration.features}
    if fitted:
        parameters |= _estimate_learned_parameters(declaration, fitted, account or Account())
    calibration = fitted.calibration if fitted and declaration.calibrate else None
    factors = calibration.weights if calibration else {}
    weights = {
        feature.name: feature.weight * factors.get(feature.name, 1) for feature in declaration.features
    }
    for feature in declaration.features:
        name = feature.name
        if calibration and feature.weight and name in calibration.offsets:
            parameters[name] = {**parameters[name], "offset": calibration.offsets[name]}
        if calibration and feature.weight and name in calibration.corrections:
            scores = _add_corrections(
                get_scores(parameters[name]), weights[name], calibration.corrections[name]
            )
            parameters[name], weights[name] = {**parameters[name], "scores": scores}, 1
        if feature.monotonic:
            scores = _constrain_scores(feature, parameters[name], classes, fitted)
            parameters[name] = {**parameters[name], "scores": scores}
    offset = calibration.offset if calibration else np.zeros(len(classes))
    prior = _estimate_prior(declaration, fitted, len(classes))
    return ModelParameters(classes, prior, offset, parameters, weights, thresholds)


@np.errstate(all="ignore")
def compile_model(declaration: Declaration, parameters: ModelParameters) -> Model:
    """Lower each active feature to a weighted component, and return their sum with the prior as a Model."""
    components = []
    for feature in parameters.select_active_features(declaration):
        family, feature_parameters = FAMILIES[feature.type], parameters.feature_parameters[feature.name]
        source = ComponentSource(declaration, feature, feature_parameters, parameters.classes)
        component = family.build_component(feature, feature_parameters)
        component = replace(
            component,
            weight=float(parameters.weights[feature.name]),
            source=source,
            description=feature.description,
        )
        if "offset" in feature_parameters:
            form = family.add_offset(feature, component.weighted_form, feature_parameters["offset"])
            source = source._replace(folded_weight=component.weight)
            component = replace(component, form=form, weight=1.0, log_base_measure=None, source=source)
        components.append(component)
    constant = np.log(parameters.prior) + parameters.offset
    term = Term(
        parameters.classes, constant, tuple(components), (), declaration.columns, declaration.input_settings
    )
    return Model(term, parameters.thresholds)


def iter_distributions(
    declaration: Declaration, parameters: ModelParameters, fitted: Fitted | None
) -> Iterator[tuple[Feature, Distribution]]:
    """Yield each feature with its class-conditional distribution, in the class order of `parameters`."""
    context = None
    if fitted:
        fitted = fitted.reorder_classes(parameters.classes)
        learned = [(f, fitted.features[f.name].statistics) for f in declaration.learned_features]
        context = FitContext.from_statistics(learned, float(fitted.rows.sum()))
    for feature in declaration.features:
        feature_parameters = parameters.feature_parameters[feature.name]
        yield feature, FAMILIES[feature.type].build_distribution(feature, feature_parameters, context)


def _add_corrections(scores: ArrayOrTable, weight: float, corrections: ArrayOrTable) -> ArrayOrTable:
    """Return weight × scores + corrections. A level without a correction gets 0."""
    weighted = weight * get_vectors(scores) if weight else np.zeros(get_vectors(scores).shape)
    if isinstance(scores, NamedTable) and isinstance(corrections, NamedTable):
        return NamedTable(scores.names, weighted + corrections.select_rows(scores.names))
    return weighted + get_vectors(corrections)


def _constrain_scores(
    feature: Feature, parameters: Parameters, classes: tuple[Class, ...], fitted: Fitted | None
) -> Floats:
    """Return the table of a feature with `monotonic`. Bins are weighted by their rows, or else equally."""
    assert feature.monotonic and feature.edges is not None
    scores, bin_count = get_vectors(get_scores(parameters)), len(feature.edges) + 1
    if not np.isfinite(scores[:bin_count]).all():
        message, path = "`monotonic` needs probabilities above 0", ("features", feature.name, "monotonic")
        raise SpecError(Problem(message, path, at_key=True, hint="set `alpha` above 0"))
    bin_weights = np.ones(bin_count)
    if fitted and feature.fixed_parameters is None:
        bin_weights = fitted.features[feature.name].statistics["counts"][:bin_count].sum(axis=1)
    ((class_key, direction),) = feature.monotonic.items()
    is_first_rising = (format_key(classes[0]) == class_key) == (direction == "increasing")
    return project_monotonic(scores, bin_weights, 0 if is_first_rising else 1)


def _estimate_learned_parameters(
    declaration: Declaration, fitted: Fitted, account: Account
) -> dict[str, Parameters]:
    context = EstimationContext(
        fitted.classes, fitted.rows, declaration.var_smoothing, declaration.ddof, account
    )
    groups = defaultdict(list)
    for feature in declaration.learned_features:
        statistics = fitted.features[feature.name].statistics
        groups[FAMILIES[feature.type].estimation_group].append((feature, statistics))
    parameters: dict[str, Parameters] = {}
    for family_name, learned in groups.items():
        estimates = FAMILIES[family_name].estimate_parameters(learned, context)
        parameters.update(zip((feature.name for feature, _ in learned), estimates, strict=True))
    if not _are_finite(*parameters.values()):
        name = next(name for name, arrays in parameters.items() if not _are_finite(arrays))
        message = f"the parameters of {quote_value(name)} overflow float64"
        raise SpecError(Problem(message, ("features", name), at_key=True, hint="rescale its column"))
    return parameters


def _are_finite(*parameter_sets: Parameters) -> bool:
    arrays = [get_vectors(value).ravel() for parameters in parameter_sets for value in parameters.values()]
    return not arrays or bool(np.isfinite(np.concatenate(arrays)).all())


def _estimate_prior(declaration: Declaration, fitted: Fitted | None, class_count: int) -> Floats:
    """Return the prior, renormalised over the classes that have fitted rows."""
    prior = declaration.prior
    if isinstance(prior, str):
        is_empirical = prior == "empirical"
        prior = (
            fitted.rows / fitted.rows.sum()
            if fitted and is_empirical
            else np.full(class_count, 1 / class_count)
        )
    if fitted and prior[fitted.rows == 0].any():
        prior = np.where(fitted.rows > 0, prior, 0)
        if not prior.any():
            raise SpecError(Problem("the prior allows only classes that had no rows in the fit", ("prior",)))
        prior = prior / prior.sum()
    return prior
