"""Select the features of a profiled data set: those of each column, of date columns, and of pairs."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from nbspec.data.batch import LazyBatch
from nbspec.data.cells import to_level
from nbspec.data.dates import DateFormat
from nbspec.draft.formats import infer_formats
from nbspec.draft.leave_one_out import compute_prior_loss
from nbspec.draft.profiling import DatasetProfile
from nbspec.draft.selection.dates import DateColumn, select_date_features
from nbspec.draft.selection.decision import ColumnSample, ExclusionReason, FeatureDecision, exclude_column
from nbspec.draft.selection.dispatch import check_missingness, select_feature
from nbspec.draft.selection.interactions import iter_pair_features

_MIN_TEXT_LOSS_REDUCTION = 0.05
_MIN_TEXT_GAIN_FRACTION = 0.1  # of the summed gains of the other features


class FeatureSelector:
    """Selects features from the sampled rows whose label is one of `class_names`."""

    def __init__(self, profile: DatasetProfile, class_names: list[str], monotonic: bool) -> None:
        self._profile, self._class_names = profile, class_names
        index_by_name = {name: index for index, name in enumerate(class_names)}
        class_by_label = [
            index_by_name.get(to_level(label.text) or "", -1) for label in profile.sample.labels
        ]
        class_indices = np.array(class_by_label)[profile.sample.label_indices]
        self._rows = np.flatnonzero(class_indices >= 0) if min(class_by_label) < 0 else None
        self._class_indices = class_indices[class_indices >= 0]
        self._scale = profile.label_counts.total() / len(class_indices)
        # The rarer class is the event, such as a default, whose direction a scorecard states.
        self._monotonic_class = int(np.bincount(self._class_indices).argmin()) if monotonic else None

    @np.errstate(all="ignore")
    def select_features(
        self, excluded_names: Container[str], read_columns: Callable[[Sequence[str]], Iterator[LazyBatch]]
    ) -> dict[str, FeatureDecision]:
        """Return the decisions by feature name, in column order. `read_columns` reads all rows again."""
        profiles = self._profile.columns
        names = [name for name in profiles if name not in excluded_names and not profiles[name].error]
        formatted = {
            name: x.select_rows(self._rows)
            for name, x in infer_formats(self._profile, names, read_columns).items()
        }
        dates = {
            name: DateColumn(self._get_sample(name), x.format, x.alternative, x.values, x.unparsed)
            for name, x in formatted.items()
            if isinstance(x.format, DateFormat) and isinstance(x.alternative, DateFormat | None)
        }
        date_features = select_date_features([dates[name] for name in names if name in dates])
        decisions: dict[str, FeatureDecision] = {}
        for name, profile in profiles.items():
            if name in excluded_names:
                decisions[name] = exclude_column(ExclusionReason.REQUESTED, "excluded")
            elif profile.error:
                decisions[name] = exclude_column(ExclusionReason.UNREADABLE, profile.error)
            elif name in dates:
                for feature_name, decision in date_features[name]:
                    key = self._find_unused_name(feature_name, decisions) if decision.is_included else name
                    decisions[key] = check_missingness(
                        dates[name].sample, decision, ~np.isnan(dates[name].seconds)
                    )
            else:
                decisions[name] = select_feature(self._get_sample(name), formatted.get(name))
        return self._exclude_optional_text(decisions)

    @np.errstate(all="ignore")
    def select_pairs(self, decisions: Mapping[str, FeatureDecision]) -> dict[str, FeatureDecision]:
        """Return the pair features that improve on `decisions`, by feature name."""
        pairs: dict[str, FeatureDecision] = {}
        for name, decision in iter_pair_features(decisions, self._class_indices, len(self._class_names)):
            pairs[self._find_unused_name(name, {*decisions, *pairs})] = decision
        return pairs

    def _exclude_optional_text(self, decisions: dict[str, FeatureDecision]) -> dict[str, FeatureDecision]:
        """Exclude the free text that adds little, or all from a scorecard, since most exports reject it."""
        included = {name: decision for name, decision in decisions.items() if decision.is_included}
        texts = {name: decision for name, decision in included.items() if "tokens" in decision.settings}
        other_gain = sum(decision.gain for name, decision in included.items() if name not in texts)
        prior_loss = compute_prior_loss(np.bincount(self._class_indices)) / len(self._class_indices)
        min_gain = min(_MIN_TEXT_LOSS_REDUCTION * prior_loss, _MIN_TEXT_GAIN_FRACTION * other_gain)
        reason = "it adds little, and most exports reject text"
        if self._monotonic_class is not None:
            min_gain, reason = np.inf, "a scorecard cannot hold text"
        for name, decision in texts.items():
            if decision.gain < min_gain:
                comment = f"{decision.comment}, but {reason}; uncomment it to use it"
                decisions[name] = replace(
                    decision, comment=comment, exclusion_reason=ExclusionReason.OPTIONAL_TEXT
                )
        return decisions

    def _get_sample(self, name: str) -> ColumnSample:
        cells, profiles = self._profile.sample.columns[name].select_rows(self._rows), self._profile.columns
        return ColumnSample(
            name,
            cells,
            profiles[name],
            self._class_indices,
            self._class_names,
            self._scale,
            len(profiles),
            self._monotonic_class,
        )

    def _find_unused_name(self, name: str, feature_names: Container[str]) -> str:
        """Return `name`, with a number if a feature or a column already has it."""
        candidates = (f"{name} {number}" if number > 1 else name for number in count(1))
        return next(x for x in candidates if x not in feature_names and x not in self._profile.columns)
