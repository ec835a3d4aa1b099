"""The token counts of one batch, by class."""

from typing import TYPE_CHECKING

import numpy as np

from nbspec.common.types import Floats
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.row_errors import RowErrorCollector
from nbspec.engine.tokens import TokenInput
from nbspec.engine.values import CooMatrix, InputMatrix
from nbspec.families.class_aggregation import ClassAggregator
from nbspec.families.statistics import NamedTable, Statistics

if TYPE_CHECKING:
    from nbspec.data.arrow import ArrowArray


def count_tokens(reader: TokenReader, errors: RowErrorCollector, aggregator: ClassAggregator) -> Statistics:
    """Return the statistics of `errors.batch`, before pruning.

    "rows" is the weight of the rows that have text, and "counts" the count of each token. If `min_rows`
    exceeds 1, "token_rows" is the number of rows of positive weight that have each token.
    """
    import pyarrow as pa

    texts, is_missing = reader.read_texts(errors.batch, errors)
    chunks = (
        _count_chunk(reader.input, chunk, start, aggregator) for start, chunk in reader.iter_chunks(texts)
    )
    tokens, table = next(chunks)
    for chunk_tokens, chunk_table in chunks:
        encoded = pa.concat_arrays([tokens, chunk_tokens]).dictionary_encode()
        table = np.vstack([table, np.zeros((len(encoded.dictionary) - len(table), table.shape[1]))])
        table[encoded.indices.to_numpy()[len(tokens) :]] += chunk_table
        tokens = encoded.dictionary
    names, class_count = tuple(tokens.to_numpy(zero_copy_only=False).tolist()), aggregator.class_count
    statistics = {
        "rows": aggregator.count_present(InputMatrix(None, is_missing[:, None]))[0],
        "counts": NamedTable(names, table[:, :class_count]),
    }
    if reader.input.min_rows > 1:
        statistics["token_rows"] = NamedTable(names, table[:, -class_count:])
    return statistics


def _count_chunk(
    input: TokenInput, texts: "ArrowArray", start: int, aggregator: ClassAggregator
) -> tuple["ArrowArray", Floats]:
    """Return the tokens and their counts, followed along the last axis by their rows if those differ."""
    from nbspec.engine.text.vectorizer import count_all_tokens

    x, tokens = count_all_tokens(input, texts)
    rows, class_count = slice(start, start + len(texts)), aggregator.class_count
    class_indices = aggregator.class_indices[rows]
    weights = None if aggregator.weights is None else aggregator.weights[rows]
    counts = ClassAggregator(class_indices, class_count, weights).sum_values(x)
    if input.min_rows == 1 or (input.binary and weights is None):
        return tokens, counts
    distinct = x if input.binary else x.sum_duplicates()
    weights = None if weights is None else np.sign(weights)
    presence = CooMatrix(distinct.rows, distinct.columns, None, x.shape)
    return tokens, np.hstack(
        [counts, ClassAggregator(class_indices, class_count, weights).sum_values(presence)]
    )
