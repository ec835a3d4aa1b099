"""The Arrow implementations of the column operations, and byte-level helpers."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nbspec.common.types import Floats, Indices
from nbspec.data.cells import NUMBER_PATTERN, WHITESPACE

ArrowArray = Any
"""A `pyarrow.Array` or `pyarrow.ChunkedArray`; pyarrow is untyped."""

ByteBuffer = bytes | NDArray[np.uint8]

_SAMPLE_ROWS = 256


def from_series(values: Any) -> ArrowArray:
    """Convert a pandas or Polars series. Raise TypeError or ValueError if Arrow cannot represent it."""
    if hasattr(type(values), "to_arrow"):  # a failing lookup on a pandas series is slow
        values = list(values) if str(values.dtype) == "Object" else values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        storage = getattr(values, "array", None)
        values = pa.array(storage if hasattr(storage, "__arrow_array__") else values, from_pandas=True)
        if isinstance(getattr(values.type, "value_type", values.type), pa.BaseExtensionType):
            raise TypeError("Arrow stores pandas periods and intervals as plain numbers")
    if isinstance(values, pa.ChunkedArray) and values.num_chunks == 1:
        values = values.chunk(0)
    return values


def from_text(values: object) -> ArrowArray:
    """Convert strings, with None or NaN as null. Any other value raises TypeError or ValueError."""
    return pa.array(values, pa.string(), from_pandas=True)


def combine_chunks(array: ArrowArray) -> ArrowArray:
    """Return `array` as one chunk, of a type that every compute kernel supports."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def is_text(array: ArrowArray) -> bool:
    """Return whether `array` has the type string or large_string."""
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def get_text_buffers(array: ArrowArray) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Return a string array's offsets, of shape (rows + 1,), and the bytes that they index."""
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32 if pa.types.is_string(array.type) else np.int64)
    return offsets[array.offset : array.offset + len(array) + 1], np.frombuffer(data or b"", np.uint8)


def wrap_bytes(data: ByteBuffer) -> ArrowArray:
    """Return `data` as a binary array of length 1, without a copy, so that RE2 can search it in one pass."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])


def matches_pattern(data: ByteBuffer, pattern: str) -> bool:
    """Return whether the RE2 `pattern` matches anywhere in `data`."""
    return pc.match_substring_regex(wrap_bytes(data), pattern)[0].as_py()


def escape_pattern(text: str) -> str:
    """Return a regular expression that matches the UTF-8 bytes of `text`."""
    return "".join(f"\\x{byte:02x}" for byte in text.encode(errors="replace"))


def factorize_array(array: ArrowArray) -> tuple[Indices, list[Any]]:
    """Implement `columns.factorize_column`."""
    array = combine_chunks(array)
    if pa.types.is_dictionary(array.type) and len(array.dictionary) > len(array):
        array = array.dictionary_decode()  # a slice keeps the dictionary of the entire column
    if pa.types.is_timestamp(array.type):  # Python's datetime has no nanoseconds
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    if is_text(array) and len(array) >= _SAMPLE_ROWS and (result := _factorize_single_bytes(array)):
        return result
    if not pa.types.is_dictionary(array.type):
        try:
            array = array.dictionary_encode("encode" if is_text(array) else "mask")
        except pa.ArrowNotImplementedError:
            return np.arange(len(array)), array.to_pylist()
    is_float32 = array.dictionary.type == pa.float32()  # to_pylist would widen 0.1 to 0.10000000149
    try:
        values = list(array.dictionary.to_numpy(False)) if is_float32 else array.dictionary.to_pylist()
    except OverflowError:  # a date outside Python's range
        values = array.dictionary.cast(pa.string()).to_pylist()
    codes = array.indices
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(len(values))
        values.append(None)
    return codes.to_numpy(), values


def _factorize_single_bytes(array: ArrowArray) -> tuple[Indices, list[Any]] | None:
    """Factorise flags without hashing. Return None unless every cell is null or one ASCII character."""
    offsets, data = get_text_buffers(array)
    if not 0 < offsets[-1] - offsets[0] == len(array) - array.null_count:
        return None
    lengths = np.diff(offsets)
    if lengths.max() > 1 or (array.null_count and lengths[array.is_null().to_numpy(False)].any()):
        return None
    byte_values = data.take(offsets[:-1], mode="clip") | (lengths == 0) * np.uint8(255)
    is_used = np.bincount(byte_values, minlength=256) > 0
    values = [None if byte == 255 else chr(byte) for byte in np.flatnonzero(is_used).tolist()]
    return (is_used.cumsum() - 1).take(byte_values), values


def parse_numbers(array: ArrowArray, decimal_mark: str) -> tuple[NDArray[Any], Indices | None]:
    """Implement `columns.parse_numbers`."""
    array = combine_chunks(array)
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return array.to_numpy(zero_copy_only=False), None
    if pa.types.is_boolean(array.type):
        return array.cast(pa.int8()).to_numpy(zero_copy_only=False), None
    if pa.types.is_decimal(array.type):
        array, decimal_mark = array.cast(pa.string()), "."  # Arrow's direct cast is not correctly rounded
    if not is_text(array) or not len(get_text_buffers(array)[1]):
        return np.full(len(array), np.nan), np.arange(len(array))
    if decimal_mark == ",":
        array = pc.replace_substring(pc.replace_substring(array, ".", "!"), ",", ".")
    values = _parse_strings(array)
    is_nan = np.isnan(values)
    if (nan_count := np.count_nonzero(is_nan)) == array.null_count:
        return values, None
    return values, np.flatnonzero(is_nan & array.is_valid().to_numpy(False) if nan_count else is_nan)


def _parse_strings(array: ArrowArray) -> Floats:
    """Parse a string array as float64, with NaN for each cell that is not a number."""
    with suppress(pa.ArrowInvalid):  # a failing cast is slow, so a sample is tried first
        array[:_SAMPLE_ROWS].cast(pa.float64())
        values = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not np.isinf(values).any():
            return values
    offsets, data = get_text_buffers(array)
    space = ord(" ")
    if (
        (data.take(offsets[:-1], mode="clip") == space) | (data.take(offsets[1:] - 1, mode="clip") == space)
    ).any():
        array = pc.utf8_trim(array, WHITESPACE)
        offsets, data = get_text_buffers(array)
    # Masking the cells that do not end in a digit lets most columns skip the regular expression below,
    # and excludes strings that only Arrow accepts as numbers ("inf", "nan(1)").
    ends_in_digit = offsets[1:] > offsets[:-1]
    if len(data):
        ends_in_digit &= data.take(offsets[1:] - 1, mode="clip") - np.uint8(ord("0")) < 10
    if len(array) - np.count_nonzero(ends_in_digit) != array.null_count:
        array = pc.if_else(pa.array(ends_in_digit), array, None)
    try:
        parsed = array.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(array, f"^{NUMBER_PATTERN}$")
        parsed = pc.if_else(is_number, array, None).cast(pa.float64())
    return parsed.to_numpy(zero_copy_only=False)


def to_wall_clock_seconds(array: ArrowArray) -> Floats | None:
    """Return dates or timestamps as whole seconds since 1970 in their own time zone; None for other types."""
    if not (pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)):
        return None
    array = combine_chunks(array)
    if getattr(array.type, "tz", None):
        array = pc.local_timestamp(array)
    times = array.to_numpy(zero_copy_only=False).astype("M8[s]")
    return np.where(np.isnat(times), np.nan, times.view(np.int64))
