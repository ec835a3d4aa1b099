"""The model as one C99 header. Its parameters are constant arrays, which keeps the code small."""

from nbspec.export.c.syntax import to_identifier
from nbspec.export.c.writer import FORMAT_NAME, CHeaderWriter
from nbspec.export.options import NoOptions
from nbspec.export.shared.typed_model import TypedModel
from nbspec.spec import Spec


def export_c(spec: Spec, options: NoOptions) -> str:
    """Return the header. Every name in it starts with the spec's `name`, or with `model`."""
    typed_model = TypedModel(spec.compile(), FORMAT_NAME)
    typed_model.validate_supported(forbidden_pattern="\0")
    prefix = to_identifier(spec.declaration.name or "", "model")
    return CHeaderWriter(typed_model, prefix).render_header()
