"""Readers: the rules of a group of compatible inputs, applied to a whole batch."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cache
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

from nbspec.data.batch import ReadRequest
from nbspec.engine.allocator import tune_allocator
from nbspec.engine.handlers import HandlerTable
from nbspec.engine.inputs import BinnedInput, CategoricalInput, Input, NumericInput, PairInput
from nbspec.engine.readers.levels import CategoricalReader
from nbspec.engine.readers.numbers import BinnedReader, NumericReader
from nbspec.engine.readers.pairs import PairReader
from nbspec.engine.readers.reader import Reader
from nbspec.engine.readers.text import TokenReader
from nbspec.engine.tokens import TokenInput

READERS: HandlerTable[Callable[..., Reader]] = HandlerTable(
    "Python",
    {
        NumericInput: NumericReader,
        BinnedInput: BinnedReader,
        CategoricalInput: CategoricalReader,
        PairInput: PairReader,
        TokenInput: TokenReader,
    },
)

_PER_INPUT_FIELDS = ("feature", "columns", "levels", "edges", "axes")  # only these may differ within a group


def group_inputs(inputs: Sequence[Input], keys: Iterable[Hashable] | None = None) -> list[list[int]]:
    """Partition `inputs` into groups that can share a reader.

    Args:
        inputs: The inputs to group.
        keys: An additional key for each input. Inputs with different keys are in different groups.

    Returns:
        The indices in `inputs` of each group's members. Groups are in order of their first member.
    """
    groups: dict[Hashable, list[int]] = {}
    for index, (input, key) in enumerate(zip(inputs, repeat(None) if keys is None else keys, strict=False)):
        groups.setdefault((get_reader_key(input), key), []).append(index)
    return list(groups.values())


def get_reader_key(input: Input) -> Hashable:
    if isinstance(input, TokenInput):
        return object()  # vocabularies are not shared
    return type(input), _build_shared_field_getter(type(input))(input)


@cache
def _build_shared_field_getter(input_type: type[Input]) -> Callable[[Input], Hashable]:
    return attrgetter(*[field.name for field in fields(input_type) if field.name not in _PER_INPUT_FIELDS])


def create_reader(inputs: Sequence[Input]) -> Reader:
    """Return the reader for one group from `group_inputs`. Raise SpecError for an unsupported input type."""
    tune_allocator()  # here, because both fitting and scoring create readers before their first block
    return READERS.get_handler(inputs[0], inputs[0].feature)(inputs)


def build_read_request(
    inputs: Sequence[Input], columns: Sequence[str], settings: Mapping[str, Any]
) -> ReadRequest:
    """Return the request for `columns`, typed as `inputs` read them. `settings` is the spec's `input` key."""
    inputs = [axis for input in inputs for axis in (input.axes if isinstance(input, PairInput) else (input,))]
    plain_numbers = [input for input in inputs if isinstance(input, NumericInput) and input.parser is None]
    numeric = frozenset(chain.from_iterable(input.columns for input in plain_numbers))
    levels = frozenset(input.columns[0] for input in inputs if isinstance(input, CategoricalInput))
    return ReadRequest(tuple(dict.fromkeys(columns)), numeric, levels - numeric, settings)
