"""Read-only containers for the values that a Spec holds.

They subclass dict and list, so they compare, pickle and serialise as the built-in types do.
"""

from typing import Any, NoReturn, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


def _reject_mutation(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("a spec is read-only; edit a copy from to_dict(), and pass it to Spec.from_dict()")


class ReadOnlyDict(dict[Key, Value]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[type, tuple[dict[Key, Value]]]:
        return ReadOnlyDict, (dict(self),)


class ReadOnlyList(list[Value]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = clear = extend = insert = pop = remove = reverse = sort = _reject_mutation

    def __reduce__(self) -> tuple[type, tuple[list[Value]]]:
        return ReadOnlyList, (list(self),)


class ReadOnlyFields:
    """Base of a frozen dataclass whose `__post_init__` makes arrays read-only. Unpickling reruns it."""

    def __post_init__(self) -> None:
        raise NotImplementedError

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()


_CONTAINER_TYPES = frozenset({dict, list, ReadOnlyDict, ReadOnlyList})


def to_read_only(value: Any) -> Any:
    """Return a JSON value with every dict and list replaced by its read-only equivalent."""
    if type(value) is dict:
        return ReadOnlyDict(zip(value, map(to_read_only, value.values()), strict=True))
    if type(value) is list:
        is_flat = _CONTAINER_TYPES.isdisjoint(map(type, value))
        return ReadOnlyList(value if is_flat else map(to_read_only, value))
    return value


def to_mutable(value: Any) -> Any:
    """Return a deep copy of a JSON value, made of built-in dicts and lists."""
    if isinstance(value, dict):
        return dict(zip(value, map(to_mutable, value.values()), strict=True))
    if isinstance(value, list):
        is_flat = _CONTAINER_TYPES.isdisjoint(map(type, value))
        return list(value if is_flat else map(to_mutable, value))
    return value
