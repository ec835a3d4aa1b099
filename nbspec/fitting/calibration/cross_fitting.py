"""Cross-fitting: each sampled row's log-likelihood terms, from a fit that excludes the row's fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbspec.common.types import Floats, Indices
from nbspec.data.batch import Batch
from nbspec.definition.compiler import estimate_parameters
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.engine.components import TermComponent
from nbspec.engine.plan import Plan
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.errors import SpecError
from nbspec.families import FAMILIES
from nbspec.families.feature import Feature
from nbspec.fitting.accumulator import StatisticsAccumulator
from nbspec.fitting.calibration.sampler import Sample, SampleChunk
from nbspec.fitting.labelled_batches import LabelledBatch
from nbspec.fitting.row_hashing import Hashes, mix_splitmix64

FOLD_COUNT = 5
_MAX_REPLICATES = 16


@dataclass(frozen=True)
class HeldOutTerms:
    """Out-of-fold terms. A case is the part of one sampled row's weight that lies in one fold.

    Attributes:
        terms: Each feature's unweighted log-likelihood term, of shape (classes, cases).
        rows: Each case's row in the sample, of shape (cases,).
        weights: Each case's weight, of shape (cases,).
    """

    terms: dict[str, Floats]
    rows: Indices
    weights: Floats


def assign_fold_weights(class_indices: Indices, row_hashes: Hashes, weights: Floats) -> Floats:
    """Return each row's observations in each stratified fold, of shape (folds, rows).

    A row of w observations becomes about w replicates, which are shuffled within their class and assigned to
    the folds round-robin. With all replicates in one fold, data with few distinct rows would be scored by
    fits that lack such rows entirely. With an even split, all folds would be equal and nothing held out.
    """
    row_count = len(weights)
    replicate_counts = np.clip(np.rint(weights), 1, _MAX_REPLICATES).astype(np.intp)
    rows = np.repeat(np.arange(row_count), replicate_counts)
    first_replicates = np.repeat(np.cumsum(replicate_counts) - replicate_counts, replicate_counts)
    salts = np.arange(len(rows)) - first_replicates + class_indices[rows] * _MAX_REPLICATES
    order = np.argsort(mix_splitmix64(row_hashes[rows] ^ mix_splitmix64(salts.astype(np.uint64))))
    rows = rows[order[np.argsort(class_indices[rows[order]].astype(np.int16), kind="stable")]]
    flat_indices = np.arange(len(rows)) % FOLD_COUNT * row_count + rows
    fold_counts = np.bincount(flat_indices, minlength=FOLD_COUNT * row_count).reshape(FOLD_COUNT, -1)
    # Above _MAX_REPLICATES, scale the deviation from an even split to what unit replicates would give.
    replicate_weights = weights / replicate_counts
    scales = np.where(weights > _MAX_REPLICATES, np.sqrt(replicate_weights), replicate_weights)
    return fold_counts * scales + (replicate_weights - scales) * replicate_counts / FOLD_COUNT


class CrossFitter:
    """Computes held-out terms of `features`, which belong to `declaration` and its fit `fitted`.

    Args:
        sample: Compacted rows whose labels are the classes of `fitted`.
        observations: The number of independent observations behind each sampled row.
    """

    def __init__(
        self,
        declaration: Declaration,
        features: Sequence[Feature],
        fitted: Fitted,
        sample: Sample,
        observations: Floats,
    ) -> None:
        self._declaration, self._features = declaration, features
        self._fitted, self._observations = replace(fitted, calibration=None), observations
        chunks = (replace(c, batch=_densify_if_narrow(c.batch, len(features))) for c in sample.chunks)
        self._sample = replace(sample, chunks=tuple(chunks))

    def compute_terms(self, earlier: Fitted | None) -> HeldOutTerms:
        """Return the terms of sampled rows that are in the fit. `earlier` holds the fit's other batches."""
        sample, weights = self._sample, self._sample.weights
        terms = {
            feature.name: term
            for feature in self._features
            if (term := self._compute_leave_one_out_term(feature)) is not None
        }
        if not (features := [feature for feature in self._features if feature.name not in terms]):
            return HeldOutTerms(terms, np.arange(len(weights)), weights)
        # Ranking the classes by name makes the folds independent of the order of `classes`.
        class_ranks = np.argsort(np.argsort(list(map(str, self._fitted.classes))))
        class_indices = class_ranks[np.concatenate([chunk.codes for chunk in sample.chunks])]
        fold_weights = assign_fold_weights(class_indices, sample.row_hashes, self._observations)
        fold_weights *= weights / self._observations
        rows = np.nonzero(fold_weights)[1]
        terms = {name: term[:, rows] for name, term in terms.items()}
        terms |= self._cross_fit(features, fold_weights, earlier)
        return HeldOutTerms(terms, rows, fold_weights[fold_weights > 0])

    def compute_external_terms(self) -> HeldOutTerms:
        """Return the terms of sampled rows that are not in the fit."""
        class_count, weights = len(self._fitted.classes), self._sample.weights
        terms = {
            name: score_component(item, self._sample, class_count) for name, item in self._components.items()
        }
        return HeldOutTerms(terms, np.arange(len(weights)), weights)

    def count_units(self) -> dict[str, Floats]:
        """Return, for each learned feature, the multiple of its offset that each sampled row gets."""
        unit_counts, probe = {}, np.eye(len(self._fitted.classes))[0]
        for feature in self._features:
            if feature.fixed_parameters is None and (component := self._components.get(feature.name)):
                form = FAMILIES[feature.type].add_offset(feature, component.form.zeros_like(), probe)
                scores = score_component(TermComponent(component.input, form), self._sample, len(probe))
                unit_counts[feature.name] = scores[0] - scores[1]
        return unit_counts

    @cached_property
    def _components(self) -> dict[str, TermComponent]:
        return (
            _build_components(self._select_features(self._features), self._fitted) if self._features else {}
        )

    def _select_features(self, features: Sequence[Feature]) -> Declaration:
        declaration = self._declaration.select_features([feature.name for feature in features])
        return declaration.with_settings(
            calibrate=False, prior="empirical", classes=list(self._fitted.classes)
        )

    def _compute_leave_one_out_term(self, feature: Feature) -> Floats | None:
        if feature.fixed_parameters is not None:
            return None
        family, statistics = FAMILIES[feature.type], self._fitted.features[feature.name].statistics
        terms, start = [], 0
        for chunk in self._sample.chunks:
            observations = self._observations[start : (start := start + len(chunk.codes))]
            amounts, row_counts = chunk.weights / observations, chunk.multiplicities / observations
            term = family.compute_holdout_terms(
                feature, statistics, chunk.batch, chunk.codes, amounts, row_counts
            )
            if term is None:
                return None
            terms.append(term)
        return np.concatenate(terms, axis=1)

    def _cross_fit(
        self, features: Sequence[Feature], fold_weights: Floats, earlier: Fitted | None
    ) -> dict[str, Floats]:
        """Return the terms of each fold's rows under a fit of all other rows, fold after fold."""
        declaration, class_count = self._select_features(features), len(self._fitted.classes)
        accumulator = StatisticsAccumulator(declaration)
        folds = [list(_iter_fold_batches(self._sample.chunks, weights)) for weights in fold_weights]
        fold_totals = [accumulator.merge_all(map(accumulator.accumulate_batch, fold)) for fold in folds]
        unsampled = earlier
        if self._sample.hash_thresholds and (sampled := accumulator.merge_all(fold_totals)):
            unsampled = _subtract_fit(self._fitted, accumulator.build_fitted(sampled)) or earlier
        shape = len(features), class_count, np.count_nonzero(fold_weights)
        terms, start = dict(zip((feature.name for feature in features), np.zeros(shape), strict=True)), 0
        for index, fold in enumerate(folds):
            training = (
                accumulator.merge_all([*fold_totals[:index], *fold_totals[index + 1 :]]) if fold else None
            )
            fitted = _add_fit(accumulator.build_fitted(training), unsampled) if training else unsampled
            components = _build_components(declaration, fitted) if fitted and fold else {}
            for labelled in fold:
                rows = slice(start, start := start + len(labelled.batch))
                for name, component in components.items():
                    terms[name][:, rows] = _score_batch(component, labelled.batch, class_count)
        return terms


def score_component(component: TermComponent, sample: Sample, class_count: int) -> Floats:
    """Return the component's scores of the sampled rows, of shape (classes, rows)."""
    return np.concatenate(
        [_score_batch(component, chunk.batch, class_count) for chunk in sample.chunks], axis=1
    )


def _score_batch(component: TermComponent, batch: Batch, class_count: int) -> Floats:
    if not (component.discriminative_form and len(batch)):
        return np.zeros((class_count, len(batch)))
    return Plan(np.zeros(class_count), [component]).compute_scores(batch, RowErrorCollector(batch))


def _add_fit(fitted: Fitted, other: Fitted | None) -> Fitted:
    """Return `fitted` plus the statistics that `other`, with the same classes, has of its features."""
    if other is None:
        return fitted
    features = {}
    for name, entry in fitted.features.items():
        family = FAMILIES[entry.feature.type]
        features[name] = replace(
            entry, statistics=family.merge_statistics(entry.statistics, other.features[name].statistics)
        )
    return replace(fitted, rows=fitted.rows + other.rows, features=features)


def _subtract_fit(total: Fitted, subset: Fitted) -> Fitted | None:
    """Return `total` minus `subset`, for the features of `subset`, or None if rounding error dominates."""
    features = {}
    for name, entry in subset.features.items():
        family = FAMILIES[entry.feature.type]
        if (
            remainder := family.subtract_statistics(total.features[name].statistics, entry.statistics)
        ) is None:
            return None
        features[name] = replace(entry, statistics=remainder)
    return replace(subset, rows=np.maximum(total.rows - subset.rows, 0), features=features)


def _iter_fold_batches(chunks: Sequence[SampleChunk], weights: Floats) -> Iterator[LabelledBatch]:
    """Yield each chunk's rows that have a weight in one fold."""
    start = 0
    for chunk in chunks:
        if len(rows := np.flatnonzero(weights[start : start + len(chunk.codes)])):
            row_weights = weights[start + rows]
            batch, is_unweighted = chunk.batch.select_rows(rows), (row_weights == 1).all()
            yield LabelledBatch(
                batch, chunk.labels, chunk.codes[rows], None if is_unweighted else row_weights
            )
        start += len(chunk.codes)


def _build_components(declaration: Declaration, fitted: Fitted) -> dict[str, TermComponent]:
    """Return the unweighted term of each feature that has a weight, and fixed parameters or observations."""
    declaration = declaration.select_features(
        [
            feature.name
            for feature in declaration.features
            if feature.fixed_parameters is not None
            or FAMILIES[feature.type].has_observations(fitted.features[feature.name].statistics)
        ]
    )
    try:
        parameters = estimate_parameters(declaration, fitted)
    except SpecError:  # without smoothing, a fold's variance may be 0; the full fit is validated later
        parameters = estimate_parameters(declaration.with_settings(var_smoothing="auto"), fitted)
    return {
        feature.name: FAMILIES[feature.type].build_component(
            feature, parameters.feature_parameters[feature.name]
        )
        for feature in declaration.features
        if feature.weight
    }


def _densify_if_narrow(batch: Batch, feature_count: int) -> Batch:
    """Slicing one column from a sparse matrix costs as much as converting all of them."""
    if batch.is_sparse and batch.array.shape[1] <= 4 * feature_count:
        return replace(batch, array=batch.array.toarray(order="F"))
    return batch
