"""Vectorised parsing of formatted text by template.

A cell's template is its text with every digit replaced by 9: `$1,200.50` has the template `$9,999.99`.
A column has few distinct templates, so a regular expression runs once for each of them, and array
operations then read the digits.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nbspec.common.types import Floats, Indices
from nbspec.data.arrow import ArrowArray, combine_chunks, get_text_buffers, is_text

_DIGITS_TO_NINES = bytes.maketrans(b"012345678", b"999999999")
_NON_DIGITS = bytes(byte for byte in range(256) if byte not in b"0123456789")


class TemplatedColumn(NamedTuple):
    """A text column, split into templates and digits.

    Attributes:
        templates: The distinct templates. A null cell has the empty template.
        codes: Each row's index in `templates`; shape (rows,).
        digits: The ASCII digits of all rows, concatenated.
        digit_offsets: The start of each row in `digits`, and the end of the last; shape (rows + 1,).
    """

    templates: list[str]
    codes: Indices
    digits: bytes
    digit_offsets: NDArray[np.int64]

    def parse_integers(self) -> NDArray[np.uint64]:
        """Return the digits of each row as one integer, or an arbitrary value if it has 0 or over 18."""
        lengths = np.diff(self.digit_offsets)
        validity = pa.py_buffer(np.packbits((lengths > 0) & (lengths <= 18), bitorder="little"))
        buffers = [validity, pa.py_buffer(self.digit_offsets), pa.py_buffer(self.digits)]
        integers = pa.Array.from_buffers(pa.large_string(), len(lengths), buffers).cast(pa.uint64())
        return np.frombuffer(integers.buffers()[1], np.uint64, len(lengths))

    def group_rows(self) -> list[Indices | slice]:
        """Return the rows of each template."""
        if len(self.templates) <= 1:
            return [slice(None)] * len(self.templates)
        codes = self.codes.astype(np.min_scalar_type(len(self.templates)))  # small integers use radix sort
        return list(np.split(codes.argsort(kind="stable"), np.bincount(self.codes).cumsum()[:-1]))

    def find_unparsed_rows(self, values: Floats) -> Indices | None:
        """Return the indices of the non-empty cells whose value is NaN, or None if there are none."""
        is_unparsed = np.isnan(values)
        if "" in self.templates:
            is_unparsed &= self.codes != self.templates.index("")
        return np.flatnonzero(is_unparsed) if is_unparsed.any() else None


def split_templates(array: ArrowArray) -> TemplatedColumn | None:
    """Return the templates and digits of `array`, or None if it is not an array of strings."""
    if not is_text(array := combine_chunks(array)):
        return None
    offsets, data = get_text_buffers(array)
    if array.null_count and np.diff(offsets)[array.is_null().to_numpy(False)].any():
        offsets, data = get_text_buffers(array.fill_null(""))  # Arrow allows bytes in a null slot
    text = data[offsets[0] : offsets[-1]].tobytes()
    buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(text.translate(_DIGITS_TO_NINES))]
    encoded = pa.Array.from_buffers(array.type, len(array), buffers).dictionary_encode()
    templates, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.intp)
    digit_offsets = np.zeros(len(array) + 1, np.int64)
    np.cumsum(np.array([text.count("9") for text in templates], np.int64).take(codes), out=digit_offsets[1:])
    return TemplatedColumn(templates, codes, text.translate(None, _NON_DIGITS), digit_offsets)
