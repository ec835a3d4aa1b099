"""A replacement for VerticaPy's in-memory NaiveBayes class, and conversion of its attributes to a spec."""

import json
import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbspec.common.account import Account
from nbspec.common.formatting import build_suggestion_hint, format_count, format_values
from nbspec.common.types import Floats, format_key
from nbspec.data.cells import to_level
from nbspec.engine.model import Model
from nbspec.errors import ErrorCode, NbspecError, Problem, SpecError, quote_value
from nbspec.export.sql.dialects import get_dialect
from nbspec.export.sql.expressions import ExpressionRenderer
from nbspec.export.verticapy import ATTRIBUTE_TYPES, build_constructor_arguments
from nbspec.spec import Spec

_ARGUMENT_NAMES = ("attributes", "prior", "classes")


class NaiveBayes:
    """A replacement for `verticapy.machine_learning.memmodel.naive_bayes.NaiveBayes`.

    A missing value or an unseen level raises DataError in Python, and gives NULL in SQL.

    Args:
        attributes: For each input, a mapping with its `type` and the parameters of each class.
        prior: The class probabilities, of shape (classes,).
        classes: The class labels, of shape (classes,).
    """

    object_type = "NaiveBayes"

    attributes_: list[dict[Any, Any]]
    prior_: Floats
    classes_: NDArray[Any]
    _model: Model

    def __init__(self, attributes: Sequence[Mapping[Any, Any]], prior: ArrayLike, classes: ArrayLike) -> None:
        model = build_spec(attributes, prior, classes).compile()  # first, so that an error changes no state
        vars(self).update(
            attributes_=deepcopy(list(attributes)),
            prior_=np.array(prior),
            classes_=np.array(classes),
            _model=model,
        )

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        """Return a model whose inputs are the columns of the features of `spec`, in order."""
        return cls(**build_constructor_arguments(spec))

    def to_spec(self, names: Sequence[str] | None = None) -> Spec:
        """Return a frozen spec. `names` has a feature name for each input; the default is x1, x2, ..."""
        return build_spec(self.attributes_, self.prior_, self.classes_, names)

    def get_attributes(self) -> dict[str, Any]:
        """Return a copy of the constructor's arguments."""
        return {name: deepcopy(getattr(self, f"{name}_")) for name in _ARGUMENT_NAMES}

    def set_attributes(self, **kwargs: Any) -> None:
        """Replace any of `attributes`, `prior` and `classes`."""
        NaiveBayes.__init__(self, **self.get_attributes() | kwargs)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the labels, of shape (rows,), for `X` of shape (rows, inputs)."""
        model_classes = np.array(self._model.classes)
        order = model_classes.argsort()
        predictions = self._model.predict(_drop_column_names(X))
        return self.classes_[order[model_classes[order].searchsorted(predictions)]]

    def predict_proba(self, X: Any) -> Floats:
        """Return the probabilities, of shape (rows, classes), for `X` of shape (rows, inputs)."""
        return self._model.predict_proba(_drop_column_names(X))

    def predict_sql(self, X: Sequence[object], dialect: str = "vertica") -> str:
        """Return an SQL expression for the label. `X` has an SQL expression for each input, used verbatim."""
        renderer = self._build_renderer(X, dialect)
        return renderer.render_prediction(list(map(renderer.dialect.render_label, self.classes_.tolist())))

    def predict_proba_sql(self, X: Sequence[object], dialect: str = "vertica") -> list[str]:
        """Return an SQL expression for each class's probability. `X` is as for `predict_sql`."""
        return list(map(self._build_renderer(X, dialect).render_probability, range(len(self.classes_))))

    def _build_renderer(self, columns: Sequence[object], dialect: str) -> ExpressionRenderer:
        if isinstance(columns, str) or len(columns) != len(self.attributes_):
            raise NbspecError(
                f"`X` must list {format_count(len(self.attributes_), 'column')}, one for each attribute",
                code=ErrorCode.INVALID_SHAPE,
            )
        return ExpressionRenderer(self._model, list(map(str, columns)), get_dialect(dialect))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_") and name[:-1] in _ARGUMENT_NAMES:
            self.set_attributes(**{name[:-1]: value})
        else:
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.attributes_, self.prior_, self.classes_)

    def __repr__(self) -> str:
        return f"<{self.object_type}>"


def _drop_column_names(rows: Any) -> Any:
    """Convert a data frame to an array, because inputs are matched by position."""
    return rows.to_numpy() if hasattr(rows, "to_numpy") else rows


def read_verticapy(content: bytes, file: str, names: Sequence[str] | None, account: Account) -> Spec:
    """Return the spec for `content`, the JSON of VerticaPy's `get_attributes()`.

    `file` is the name in errors, and `names` has a feature name for each attribute.
    """
    try:
        arguments = json.loads(content)
    except (ValueError, RecursionError) as error:
        problem = Problem(
            f"this is neither PMML nor JSON ({getattr(error, 'msg', 'it cannot be decoded')})",
            file=file,
            line=getattr(error, "lineno", None),
            column=getattr(error, "colno", None),
            code=ErrorCode.INVALID_SYNTAX,
            hint="write get_attributes() with json.dump(..., default=lambda array: array.tolist())",
        )
        raise SpecError(problem) from None
    try:
        if not isinstance(arguments, dict) or not arguments.keys() >= {*_ARGUMENT_NAMES}:
            keys = format_values(_ARGUMENT_NAMES)
            raise SpecError(f"VerticaPy's get_attributes() has the keys {keys}, and this file does not")
        spec = build_spec(arguments["attributes"], arguments["prior"], arguments["classes"], names)
    except SpecError as error:
        problems = [Problem(str(problem), file=file, code=problem.code) for problem in error.problems]
        raise SpecError(problems) from None
    if names is None:
        columns = format_values(spec.declaration.columns)
        account.notes.append(
            f"VerticaPy stores no column names, so they are {columns}; "
            "set them with --columns (`columns=` in Python)"
        )
    return spec


def build_spec(attributes: Any, prior: Any, classes: Any, names: Sequence[str] | None = None) -> Spec:
    """Validate the arguments of `NaiveBayes`, and return them as a frozen spec with the features `names`."""
    attributes = _parse_list(attributes, "attributes")
    prior, classes = _parse_list(prior, "prior"), _parse_list(classes, "classes")
    default_names = [f"x{number}" for number in range(1, len(attributes) + 1)]
    names = default_names if names is None else _parse_list(names, "names")
    if len(names) != len(attributes) or len(set(names)) < len(names):
        attribute_count = format_count(len(attributes), "attribute")
        raise SpecError(f"{attribute_count} need as many distinct names, not {format_values(names)}")
    if not all(isinstance(p, Real) and 0 <= float(p) < math.inf for p in prior) or not any(prior):
        raise SpecError("`prior` must hold a probability for each class")
    prior_sum = math.fsum(prior)  # VerticaPy accepts an unnormalised prior
    spec = {
        "nbspec": 1,
        "classes": _normalize_classes(classes),
        "prior": prior if abs(prior_sum - 1) < 1e-9 else [p / prior_sum for p in prior],
        "on_missing": "error",
        "on_unseen": "error",
        "features": {
            name: _convert_attribute(attribute, classes, f"attributes[{index}]")
            for index, (name, attribute) in enumerate(zip(names, attributes, strict=True))
        },
    }
    return Spec.from_dict(spec)


def _parse_list(items: Any, argument_name: str) -> list[Any]:
    items = items.tolist() if hasattr(items, "tolist") else items
    if not isinstance(items, list | tuple | range) or not items:
        raise SpecError(f"`{argument_name}` must be a list that is not empty")
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _normalize_classes(classes: list[Any]) -> list[Any]:
    """Return the labels as all strings, all integers or all booleans, as a spec requires."""
    if all(type(label) is float and label.is_integer() for label in classes):
        return list(map(int, classes))
    return classes if set(map(type, classes)) in ({int}, {bool}) else list(map(str, classes))


def _convert_attribute(attribute: Any, classes: list[Any], path: str) -> dict[str, Any]:
    """Return the frozen feature for one attribute. `path` locates it in errors."""
    family = attribute.get("type") if isinstance(attribute, Mapping) else None
    if family not in ATTRIBUTE_TYPES:
        hint = (
            build_suggestion_hint(family, ATTRIBUTE_TYPES) or f"choose from {format_values(ATTRIBUTE_TYPES)}"
        )
        raise SpecError(f"{path} must be a mapping with a known `type`, not {quote_value(family)}", hint=hint)
    class_parameters = [_get_required_value(attribute, label, path) for label in classes]
    if family in ("multinomial", "bernoulli"):
        return {"type": family, "probability": class_parameters}

    def get_class_vector(key: object) -> list[Any]:
        return [
            _get_required_value(parameters, key, f"{path}[{quote_value(label)}]")
            for parameters, label in zip(class_parameters, classes, strict=True)
        ]

    if family == "gaussian":
        return {"type": family, "mean": get_class_vector("mu"), "variance": get_class_vector("sigma_sq")}
    levels = dict.fromkeys(
        level for table in class_parameters if isinstance(table, Mapping) for level in table
    )
    # A model fitted on a column with missing values has a level for them, which no value can match.
    table = {str(level): get_class_vector(level) for level in levels if to_level(level)}
    return {"type": family, "probability": table}


def _get_required_value(mapping: Any, key: Any, path: str) -> Any:
    """Return `mapping[key]`. The key also matches as a string, because JSON has only string keys."""
    if isinstance(mapping, Mapping) and not isinstance(key, list | dict):
        for candidate in key, str(key), format_key(key):
            if candidate in mapping:
                return mapping[candidate]
    raise SpecError(f"{path} must be a mapping with the key {quote_value(key)}")
