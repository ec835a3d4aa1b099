"""Added and removed levels and tokens."""

from collections.abc import Container

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.cell_labels import MISSING_LABEL
from nbspec.families.feature import Feature
from nbspec.families.named_counts import get_probability_table
from nbspec.families.statistics import NamedTable, Parameters
from nbspec.review.diff.result import LevelDifference
from nbspec.spec import Spec


def diff_levels(
    old: tuple[Spec, Feature], new: tuple[Spec, Feature], rare_names: Container[str]
) -> LevelDifference:
    """Return the levels, tokens or columns that only one side has. `rare_names` are counted, not listed."""
    old_names, new_names = _rank_names(*old), _rank_names(*new)
    added, removed = (
        [name for name in names if name not in other]
        for names, other in ((new_names, set(old_names)), (old_names, set(new_names)))
    )
    listed_added, listed_removed = (
        tuple(name or MISSING_LABEL for name in names if name not in rare_names) for names in (added, removed)
    )
    return LevelDifference(
        listed_added, listed_removed, len(added) - len(listed_added), len(removed) - len(listed_removed)
    )


def compute_token_evidence(probabilities: Floats, prior: Floats) -> Floats:
    """Return log(p(token | class) / p(token)), of shape (tokens, classes); 0 where that is not finite."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(
            np.log(probabilities / (probabilities @ prior)[:, None]), nan=0, posinf=0, neginf=0
        )


def get_named_table(parameters: Parameters) -> NamedTable | None:
    return next((table for table in parameters.values() if isinstance(table, NamedTable)), None)


def _rank_names(spec: Spec, feature: Feature) -> list[str]:
    """Return tokens by their mutual information with the class, and levels or columns by probability."""
    parameters, prior = spec.parameters.feature_parameters[feature.name], spec.parameters.prior
    table = get_probability_table(feature, parameters) if feature.tokens else get_named_table(parameters)
    if not isinstance(table, NamedTable):
        return []
    table = table.sort_rows()
    keys = [table.vectors.sum(axis=1)]
    if feature.tokens:
        keys.append((table.vectors * compute_token_evidence(table.vectors, prior)) @ prior)
    return [table.names[index] for index in np.lexsort(-np.array(keys)).tolist()]
