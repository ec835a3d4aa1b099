"""The compiled model: a term, and the conversion of its scores to predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from nbspec.common.account import Account
from nbspec.common.formatting import format_count, format_values
from nbspec.common.parallel import map_parallel
from nbspec.common.types import Class, Floats
from nbspec.data.memory import from_records
from nbspec.data.records import is_scalar
from nbspec.data.sources import DataSource
from nbspec.engine import decision
from nbspec.engine.notebook import render_html_table
from nbspec.engine.plan import Block, LazyBlocks, Plan
from nbspec.engine.predictor import Predictor
from nbspec.engine.record_results import RecordResult, RecordResultBuilder
from nbspec.engine.record_scorer import Record, RecordScorer, compute_softmax, find_argmax
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.terms import Term, build_plan
from nbspec.errors import SpecError, quote_value

if TYPE_CHECKING:
    import pyarrow as pa

    from nbspec.engine.explain.explainer import Explainer
    from nbspec.engine.explain.explanation import Explanation
    from nbspec.engine.points import PointsOptions
    from nbspec.spec import Spec

_MAX_DISPLAYED_TERMS = 30


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Model:
    """Scores data with a term. It is immutable, thread-safe and picklable.

    Args:
        term: The log prior plus the features' log-likelihoods.
        thresholds: The probability that each class must reach to be predicted, or one number for all.
    """

    term: Term
    thresholds: Mapping[Class, float] | None

    def __init__(self, term: Term, thresholds: Mapping[Class, float] | float | None = None) -> None:
        if not isinstance(term, Term):
            raise SpecError("a Model is made from a Term", hint="to get one from a spec, call spec.compile()")
        if isinstance(thresholds, Real):
            thresholds = dict.fromkeys(term.classes, float(thresholds))
        if not isinstance(thresholds, Mapping | None):
            expected = "a number, or a mapping from class to number"
            raise SpecError(f"`thresholds` must be {expected}, not {quote_value(thresholds)}")
        for label, threshold in (thresholds or {}).items():
            if label not in term.classes or not 0 <= threshold <= 1:
                raise SpecError(
                    f"the threshold for {quote_value(label)} must name a class, and be from 0 to 1"
                )
        object.__setattr__(self, "term", term)
        object.__setattr__(self, "thresholds", MappingProxyType(dict(thresholds)) if thresholds else None)

    @property
    def classes(self) -> tuple[Class, ...]:
        """The class of each probability column."""
        return self.term.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that are read, in the order of an unlabelled array."""
        return self.term.columns

    @cached_property
    def prior(self) -> Term:
        """The log prior, including the calibration's offset."""
        return replace(self.term, components=(), functions=())

    @cached_property
    def terms(self) -> Mapping[str, Term]:
        """Each feature's weighted term. With `prior`, they sum to `predict_joint_log_proba`."""
        empty = replace(self.prior, constant=np.zeros(len(self.classes)), layout=self.columns)
        terms: dict[str, Term] = {}
        for component in self.term.components:
            term = terms.get(component.name, empty)
            terms[component.name] = replace(term, components=(*term.components, component))
        for function in self.term.functions:
            term = terms.get(function.name, empty)
            terms[function.name] = replace(term, functions=(*term.functions, function))
        return MappingProxyType(terms)

    def predict(self, data: DataSource) -> NDArray[Any]:
        """Return each row's class. With thresholds, the dtype is object, and None is no prediction."""
        return self._predictor.plan.score_data(data, self._predict_labels)

    def predict_proba(self, data: DataSource) -> Floats:
        """Return the probabilities, of shape (rows, classes)."""
        return self._predictor.plan.score_data(data, decision.compute_probabilities).T

    def predict_log_proba(self, data: DataSource) -> Floats:
        """Return the log-probabilities, of shape (rows, classes)."""
        return self._predictor.plan.score_data(data, decision.compute_log_probabilities).T

    def predict_joint_log_proba(self, data: DataSource) -> Floats:
        """Return the log prior plus every term, before normalisation, of shape (rows, classes)."""
        return self._joint_plan.score_data(data, decision.validate_scores).T

    def predict_proba_one(self, record: Record) -> dict[Class, float]:
        """Return one record's probability by class. An omitted column is missing."""
        if (scores := self._record_scorer.compute_scores(record)) is not None:
            return dict(zip(self.term.classes, compute_softmax(scores)))  # noqa: B905
        block = self._build_record_block(record)
        probabilities = self._predictor.plan.score_block(block, decision.compute_probabilities)
        return dict(zip(self.classes, probabilities[:, 0].tolist(), strict=True))

    def predict_one(self, record: Record) -> Class | None:
        """Return one record's class, or None if no class reaches its threshold."""
        if not self.thresholds and (scores := self._record_scorer.compute_scores(record)) is not None:
            return self.term.classes[find_argmax(scores)]
        block = self._build_record_block(record)
        class_index = int(self._predictor.plan.score_block(block, self._predictor.predict_class_indices)[0])
        return None if class_index < 0 else self.classes[class_index]

    def score_records(self, records: Iterable[Record]) -> list[RecordResult]:
        """Score each record as if it were alone. An omitted column is missing.

        Returns:
            A dict for each record, with the keys `prediction`, `probabilities` (by class), `unseen_count`
            and `error`. An invalid record has a message in `error` and None elsewhere, and does not raise.
        """
        return self._record_result_builder.score_records(records)

    def score_table(
        self,
        data: DataSource,
        *,
        keep: str | Iterable[str] = (),
        top: int | None = None,
        explain: int | None = None,
        toward: Class | None = None,
        points: "bool | PointsOptions" = False,
        on_error: Literal["stop", "blank"] = "stop",
        account: Account | None = None,
    ) -> "pa.Table":
        """Return the columns of `nbspec score` as an Arrow table, with one row for each row of `data`.

        Args:
            data: Anything that `predict` accepts.
            keep: Columns of `data` to copy to the result.
            top: Return this many of the most probable classes, instead of every class's probability.
            explain: Add this many reasons: the features or tokens with the largest pushes.
            toward: List only the reasons that favour this class, against the best other class.
            points: Add scorecard points, with the default scaling or with that of a `PointsOptions`.
            on_error: "stop" raises DataError for the first invalid row. "blank" gives the row null results,
                and a message in an `error` column.
            account: Receives the row, missing and unseen counts, and notes about the files.
        """
        from nbspec.scoring.result_table import ResultTable

        return ResultTable(self, keep, top, explain, on_error, toward, points).build_table(
            data, account or Account()
        )

    def explain(self, data: DataSource) -> "Explanation":
        """Return each feature's push toward each row's prediction, against the runner-up.

        `data` may also be one record.
        """
        from nbspec.engine.explain.explanation import Explanation

        predictor, explainer = self._predictor, self._explainer

        def explain_blocks(lazy_blocks: LazyBlocks) -> list[Explanation]:
            scored_blocks = (predictor.score_block(block, keep_values=True) for block in lazy_blocks())
            return list(map(explainer.explain_block, scored_blocks))

        if isinstance(data, Mapping) and all(map(is_scalar, data.values())):
            block = self._build_record_block(data)
            return explain_blocks(lambda: [block])[0]
        with map_parallel(explain_blocks, predictor.plan.iter_lazy_blocks(data)) as results:
            return Explanation.from_blocks([block for blocks in results for block in blocks])

    def to_spec(self) -> "Spec":
        """Return a frozen spec with the same probabilities and thresholds, which can be saved and exported.

        The terms may come from several specs. Raise SpecError, naming the term, for one that a spec cannot
        express, such as a function.
        """
        from nbspec.spec import build_spec_from_model

        return build_spec_from_model(self)

    @cached_property
    def _predictor(self) -> Predictor:
        plan = build_plan(self.term, joint=False)
        if not self.thresholds:
            return Predictor(plan)
        return Predictor(plan, np.array([self.thresholds.get(label, np.nan) for label in self.classes]))

    @cached_property
    def _joint_plan(self) -> Plan:
        return build_plan(self.term, joint=True)

    @cached_property
    def _explainer(self) -> "Explainer":
        from nbspec.engine.explain.explainer import Explainer

        return Explainer(self._predictor.plan, self.classes)

    @cached_property
    def _record_scorer(self) -> RecordScorer:
        return RecordScorer(self.term)

    @cached_property
    def _record_result_builder(self) -> RecordResultBuilder:
        return RecordResultBuilder(self._predictor, self._record_scorer, self.classes)

    @cached_property
    def _labels(self) -> NDArray[Any]:
        return np.array([*self.classes, None], object) if self.thresholds else np.array(self.classes)

    def _predict_labels(self, scores: Floats, collector: RowErrorCollector) -> NDArray[Any]:
        return self._labels.take(self._predictor.predict_class_indices(scores, collector), mode="wrap")

    def _build_record_block(self, record: Record) -> Block:
        batch = from_records([record], self.columns, allow_missing_columns=True)
        return self._predictor.plan.build_block(batch, [record])

    def __reduce__(self) -> tuple[type["Model"], tuple[object, ...]]:
        return Model, (self.term, dict(self.thresholds) if self.thresholds else None)

    def _repr_html_(self) -> str:
        caption = f"Model of {format_count(len(self.terms), 'term')} over {format_values(self.classes)}"
        if len(self.terms) > _MAX_DISPLAYED_TERMS:
            caption += f" (first {_MAX_DISPLAYED_TERMS} terms)"
        rows = [
            (
                name,
                format_values(term.columns) or "(function)",
                sum(item.weight for item in term.components) + sum(item.weight for item in term.functions),
            )
            for name, term in islice(self.terms.items(), _MAX_DISPLAYED_TERMS)
        ]
        return render_html_table(caption, ["term", "columns", "weight"], rows)

    def __repr__(self) -> str:
        return f"<Model of {format_values(self.terms) or 'the prior'} over {format_values(self.classes)}>"


def get_predictor(model: Model) -> Predictor:
    """Return the model's cached plan and decision rule. This is for the package, and is not public API."""
    return model._predictor


def get_explainer(model: Model) -> "Explainer":
    """Return the model's cached explainer. This is for the package, and is not public API."""
    return model._explainer
