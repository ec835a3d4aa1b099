"""The rows that a calibration learns from, each with its held-out terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from nbspec.common.types import Floats, Indices, Mask
from nbspec.definition.declaration import Declaration
from nbspec.definition.fitted import Fitted
from nbspec.engine.readers import create_reader, group_inputs
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.families.feature import Feature
from nbspec.fitting.calibration.cross_fitting import CrossFitter
from nbspec.fitting.calibration.observations import (
    compute_class_scales,
    compute_kish_scale,
    count_observations,
)
from nbspec.fitting.calibration.sampler import Sample
from nbspec.fitting.calibration.table_features import (
    TableFeature,
    build_table_component,
    select_table_features,
)
from nbspec.fitting.labels import Label, encode_labels
from nbspec.fitting.row_hashing import Hashes


@dataclass(frozen=True)
class Cases:
    """Held-out cases of the calibrated classes. A case is a sampled row, or its part in one fold.

    Attributes:
        terms: The unweighted term of each feature of the declaration, of shape (features, classes, cases).
        cells: For each table feature, each case's cell, or the number of cells if it has no evidence.
        unit_counts: For each learned feature, the number of values, counts or tokens in each case.
        class_indices: Each case's index among the calibrated classes.
        weights: Each case's weight in the loss, in units of independent observations.
        class_totals: The weight of each calibrated class in the rows that the sample was drawn from.
    """

    terms: Floats
    cells: Mapping[str, Indices]
    unit_counts: Mapping[str, Floats]
    class_indices: Indices
    weights: Floats
    row_hashes: Hashes
    class_totals: Floats


class SampledRows:
    """A compacted sample, read under the fit `fitted`.

    Args:
        class_totals: The total weight, in each class, of the rows that the sample was drawn from.

    Attributes:
        effective_rows: The number of independent observations among those rows, for each class.
    """

    def __init__(
        self, declaration: Declaration, fitted: Fitted, sample: Sample, class_totals: Floats
    ) -> None:
        self._declaration, self._fitted, self._class_totals = declaration, fitted, class_totals
        class_count, labels = len(fitted.classes), sample.chunks[0].labels
        label_classes = encode_labels(labels, np.arange(len(labels)), fitted.classes)
        class_labels = tuple(map(Label.from_class, fitted.classes))
        chunks = [
            replace(chunk, labels=class_labels, codes=label_classes[chunk.codes]) for chunk in sample.chunks
        ]
        self._sample = replace(sample, chunks=tuple(chunks))
        self._class_indices = np.concatenate([chunk.codes for chunk in chunks])
        self._weights = sample.weights
        self._cells = self._read_cells(select_table_features(declaration, fitted))
        self._observations = count_observations(sample, self._class_indices, self._compute_log_probabilities)
        self._scales = compute_class_scales(
            self._class_indices, self._weights, self._observations, class_count
        )
        self.effective_rows = self._scales * class_totals
        inclusion_probabilities = np.ones(class_count)
        inclusion_probabilities[label_classes] = sample.compute_inclusion_probabilities(labels)
        self._sampling_weights = self._compute_sampling_weights(inclusion_probabilities, class_totals)

    def build_cases(
        self,
        features: Mapping[str, TableFeature],
        is_calibrated: Mask,
        earlier: Fitted | None,
        is_in_fit: bool,
    ) -> Cases:
        """Return the held-out cases: leave-one-out for `features`, and cross-fitted for the other features.

        Args:
            earlier: The fit of the rows that are in `fitted` but not in the sampled data, if there are any.
            is_in_fit: Whether `fitted` holds the sampled rows.
        """
        declaration, class_count = self._declaration, len(self._fitted.classes)
        others = [
            feature for feature in declaration.features if feature.weight and feature.name not in features
        ]
        fitter = CrossFitter(declaration, others, self._fitted, self._sample, self._observations)
        held_out = fitter.compute_terms(earlier) if is_in_fit else fitter.compute_external_terms()
        weights = held_out.weights * self._sampling_weights[held_out.rows]
        is_used = is_calibrated[self._class_indices[held_out.rows]] & (weights > 0)
        rows = held_out.rows[is_used]
        class_indices = self._class_indices[rows]
        amounts = (self._weights / self._observations)[rows] * self._scales[class_indices] * is_in_fit
        cells = {name: self._cells[name][rows] for name in features}
        terms = np.zeros((len(declaration.features), np.count_nonzero(is_calibrated), len(rows)))
        classes = slice(None) if terms.shape[1] == class_count else is_calibrated
        for term, feature in zip(terms, declaration.features, strict=True):
            if feature.name in features:
                table = features[feature.name].table
                term[:] = table.compute_holdout_terms(cells[feature.name], class_indices, amounts)[classes]
            elif feature.name in held_out.terms:
                term[:] = held_out.terms.pop(feature.name)[classes].compress(is_used, axis=1)
        unit_counts = {
            name: (cells[name] < len(feature.table.counts)) * 1.0 for name, feature in features.items()
        }
        if declaration.version >= 2:
            unit_counts |= {name: counts[rows] for name, counts in fitter.count_units().items()}
        return Cases(
            terms,
            cells,
            unit_counts,
            (np.cumsum(is_calibrated) - 1)[class_indices],
            weights[is_used] * compute_kish_scale(self._weights, self._observations),
            self._sample.row_hashes[rows],
            self._class_totals[is_calibrated],
        )

    def _read_cells(self, features: Sequence[Feature]) -> dict[str, Indices]:
        """Return each row's cell in each of the table `features`."""
        inputs = [build_table_component(feature, self._fitted).input for feature in features]
        batches, cells = [chunk.batch for chunk in self._sample.chunks if len(chunk.batch)], {}
        for group in group_inputs(inputs):
            reader = create_reader([inputs[index] for index in group])
            parts = [cast(Indices, reader.read(batch, RowErrorCollector(batch))) for batch in batches]
            for index, row in zip(group, np.concatenate(parts, axis=1).astype(np.intp), strict=True):
                cells[features[index].name] = row
        return cells

    def _compute_log_probabilities(self) -> Floats:
        """Return each row's log probability in its class, or −inf unless all features have levels."""
        class_indices, weights = self._class_indices, self._weights
        features = [feature for feature in self._declaration.features if feature.weight]
        if len(self._cells) < len(features) or any(feature.edges for feature in features):
            return np.full(len(weights), -np.inf)
        total = -len(features) * np.log(np.bincount(class_indices, weights))[class_indices]
        for cells in self._cells.values():
            groups = cells * len(self._fitted.classes) + class_indices
            total += np.log(np.bincount(groups, weights)[groups])
        return total

    def _compute_sampling_weights(self, inclusion_probabilities: Floats, class_totals: Floats) -> Floats:
        """Return each sampled row's inverse-probability weight, scaled so that the most sampled class has 1.

        A row with a very large weight may be in one class's sample and not in another's, which biases the
        loss. Such a row gets weight 0 in every class.
        """
        class_indices, weights, class_count = self._class_indices, self._weights, len(class_totals)
        if (inclusion_probabilities == 1).all():
            return np.ones(len(class_indices))
        sampled_totals = np.bincount(class_indices, weights, class_count)
        class_means = sampled_totals / np.bincount(class_indices, minlength=class_count).clip(1)
        is_heavy = weights > np.maximum(sampled_totals / 100, 20 * class_means)[class_indices]
        is_kept = ~np.isin(self._sample.row_hashes, self._sample.row_hashes[is_heavy], kind="sort")
        error_margins = 4 / np.sqrt(np.bincount(class_indices, minlength=class_count))
        kept_totals = np.bincount(class_indices, weights * is_kept, class_count)
        factors = np.clip(class_totals / kept_totals, None, (1 + error_margins) / inclusion_probabilities)
        factors = np.where(inclusion_probabilities < 1, factors, 1)[class_indices]
        return is_kept * factors / factors.min()
