"""Splitting of a streamed JSON array into its items."""

import codecs
import json
import re
from collections.abc import Iterator

from nbspec.data.text_stream import MAX_ROW_BYTES, TextStream
from nbspec.errors import DataError, ErrorCode

_match_separator = re.compile(r"\s*([,\]])\s*").match
_decode_item = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def iter_array_items(stream: TextStream, batch_bytes: int) -> Iterator[tuple[list[bytes], list[int], bool]]:
    """Yield about `batch_bytes` of one-line items, their line numbers, and whether they are the last."""
    stream.consume_bytes(b"".join(stream.peek_bytes(0, 4096).partition(b"[")[:2]))
    size, is_closed = batch_bytes, False
    while not is_closed:
        data = stream.peek_bytes(0, size)
        try:
            text = codecs.getincrementaldecoder("utf-8")().decode(data)  # drops a split last character
        except UnicodeDecodeError:
            text = stream.decode_bytes(data, stream.line)
        items, line_numbers = [], []
        start = len(text) - len(text.lstrip())
        line = stream.line + text.count("\n", 0, start)
        if is_closed := text.startswith("]", start):
            start += 1
        cause = 'expected "," or "]" after this item'
        try:
            while not is_closed and (
                separator := _match_separator(text, end := _decode_item(text, start)[1])
            ):
                items.append(text[start:end].replace("\n", " ").replace("\r", " ").encode())
                line_numbers.append(line)
                line += text.count("\n", start, separator.end())
                start, is_closed = separator.end(), separator[1] == "]"
        except (ValueError, RecursionError) as error:
            cause = f"{getattr(error, 'msg', error)}, in the item that starts here"
        if not (items or is_closed):
            if len(data) < size or size >= MAX_ROW_BYTES:
                raise DataError(
                    f"not valid JSON: {cause}", code=ErrorCode.MALFORMED_FILE, file=stream.name, line=line
                )
            size = stream.grow_read_size(size)
            continue
        stream.consume_bytes(text[:start].encode())
        if is_closed and stream.peek_bytes(0, batch_bytes).strip():
            message, hint = "more text follows the array", "give each array as a separate file"
            raise DataError(
                message, code=ErrorCode.MALFORMED_FILE, hint=hint, file=stream.name, line=stream.line
            )
        yield items, line_numbers, is_closed
