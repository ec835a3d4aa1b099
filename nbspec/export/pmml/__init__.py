"""The model as a PMML 4.4 RegressionModel: a softmax over scores that derived fields compute.

PMML's NaiveBayesModel has no multinomial, and evaluators disagree on the meaning of its `threshold`.
"""

from nbspec.errors import ErrorCode, SpecError
from nbspec.export.options import NoOptions
from nbspec.export.pmml.syntax import NON_XML_CHARACTER_PATTERN
from nbspec.export.pmml.terms import FORMAT_NAME
from nbspec.export.pmml.writer import PmmlWriter
from nbspec.export.shared.typed_model import TypedModel
from nbspec.spec import Spec


def export_pmml(spec: Spec, options: NoOptions) -> str:
    """Return the XML document."""
    typed_model = TypedModel(spec.compile(), FORMAT_NAME)
    class_names = typed_model.class_names
    result_names = {"prediction", *[f"p_{name}" for name in class_names], "n_unseen"}
    typed_model.validate_supported(result_names, NON_XML_CHARACTER_PATTERN)
    if len(class_names) < 2 or "" in class_names:
        message = "PMML needs at least two classes, and none that is empty text"
        raise SpecError(message, code=ErrorCode.UNSUPPORTED_FEATURE)
    document = PmmlWriter(typed_model).build_document()
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *document.iter_lines(), ""])
