"""The spellings of each level that the graph matches."""

from nbspec.engine.inputs import CategoricalInput
from nbspec.export.shared.level_codes import add_boolean_case_variants, build_level_codes, is_integer_text

_PADDINGS = (" {}", "{} ", " {} ", "\t{}", "{}\t", "{}\r", "{}\n", "{}\r\n", "{}\xa0")
_FRACTION_LENGTHS = range(2, 7)


def list_level_spellings(input: CategoricalInput) -> dict[str, int]:
    """Return the code of each spelling. The opset cannot edit text, so padding and `.0` are enumerated."""
    codes = add_boolean_case_variants(build_level_codes(input))
    integer_codes = {level: code for level, code in codes.items() if is_integer_text(level)}
    integer_codes |= {"-0": codes["0"]} if "0" in codes else {}  # -0.0 is the level 0
    codes |= {f"{level}.0": code for level, code in integer_codes.items()}
    codes |= {padding.format(level): code for padding in _PADDINGS for level, code in codes.items()}
    return codes | {
        f"{level}.{'0' * n}": code for n in _FRACTION_LENGTHS for level, code in integer_codes.items()
    }
