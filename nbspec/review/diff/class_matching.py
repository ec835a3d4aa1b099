"""The correspondence between the classes of two models."""

from collections.abc import Sequence

from nbspec.common.types import Class, format_key
from nbspec.data.cells import to_level


def match_classes(old: Sequence[Class], new: Sequence[Class]) -> tuple[tuple[Class, ...], list[int]]:
    """Return the new classes followed by the removed ones, and each old class's index in that union.

    A class whose type changed, as from 1 to "1", is the same class.
    """
    exact_indices = {format_key(name): index for index, name in enumerate(new)}
    retyped_indices = {
        to_level(name): index for index, name in enumerate(new) if type(name) is not type(old[0])
    }
    classes, old_indices = list(new), dict[int, None]()
    for name in old:
        index = exact_indices.get(format_key(name), retyped_indices.get(to_level(name)))
        if index is None or index in old_indices:
            index = len(classes)
            classes.append(name)
        old_indices[index] = None
    return tuple(classes), list(old_indices)
