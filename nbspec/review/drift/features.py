"""Comparison of every feature of a model with its reference population."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from nbspec.common.account import Account
from nbspec.common.types import Floats
from nbspec.definition.compiler import iter_distributions
from nbspec.engine.handlers import HandlerTable
from nbspec.families.distributions import (
    BernoulliDistribution,
    CategoricalDistribution,
    LognormalDistribution,
    MultinomialDistribution,
    NormalDistribution,
    PairDistribution,
    PoissonDistribution,
    normalize_columns,
)
from nbspec.review.drift import discrete, numeric
from nbspec.review.drift.context import FeatureContext
from nbspec.review.drift.result import FeatureDrift
from nbspec.review.drift.summaries import Summary
from nbspec.spec import Spec

Comparer = Callable[[Any, Any, FeatureContext], FeatureDrift]

_COMPARERS = HandlerTable[Comparer](
    "the drift check",
    {
        NormalDistribution: numeric.compare_normal,
        LognormalDistribution: numeric.compare_lognormal,
        PoissonDistribution: numeric.compare_poisson,
        BernoulliDistribution: numeric.compare_flags,
        MultinomialDistribution: numeric.compare_counts,
        CategoricalDistribution: discrete.compare_table,
        PairDistribution: discrete.compare_table,
    },
)


@np.errstate(all="ignore")
def compare_features(
    spec: Spec, summaries: Mapping[str, Summary], account: Account, total_weight: float, weight_unit: float
) -> dict[str, FeatureDrift]:
    """Return each feature's drift, in descending order of PSI. The arguments are as in `FeatureContext`.

    The reference has the class shares of the training rows or, if the data is nearer to that, of the prior.
    """
    components = {component.name: component for component in spec.compile().term.components}
    assert spec.fitted
    fitted = spec.fitted.reorder_classes(spec.parameters.classes)

    def iter_drifts(class_shares: Floats) -> Iterator[tuple[str, FeatureDrift]]:
        for feature, distribution in iter_distributions(spec.declaration, spec.parameters, fitted):
            if component := components.get(name := feature.name):
                feature_fit = fitted if feature.fixed_parameters is None else None
                context = FeatureContext(
                    spec, feature, component, feature_fit, class_shares, account, total_weight, weight_unit
                )
                compare: Comparer = (
                    discrete.compare_tokens if feature.tokens else _COMPARERS.get_handler(distribution, name)
                )
                yield name, compare(distribution, summaries[name], context)

    references = [normalize_columns(fitted.rows)]
    if not isinstance(spec.declaration.prior, str):  # a given prior may correct undersampling
        references.append(normalize_columns(spec.parameters.prior))
    candidates = (list(iter_drifts(class_shares)) for class_shares in references)
    drifts = min(candidates, key=lambda items: sum(drift.raw_psi or 0 for _, drift in items))
    return dict(sorted(drifts, key=lambda item: (-(item[1].psi or 0), -(item[1].raw_psi or 0))))
