"""The token rules of docs/text.md, written from that page alone, with no regular expression."""

import unicodedata
from collections import Counter
from itertools import groupby


def parse_ranges(text):
    bounds = ([int(bound, 16) for bound in item.split("-")] for item in text.split())
    return {chr(code) for pair in bounds for code in range(pair[0], pair[-1] + 1)}


INVISIBLE = parse_ranges(
    "AD 61C 180E 200B-200F 202A-202E 2060-2064 2066-206F FE00-FE0F FEFF 1F3FB-1F3FF E0001 E0020-E007F"
)
EMOJI = parse_ranges(
    "203C 2049 2194-21AA 2300-23FF 25A0-2775 2794-27BF 2934-2935 2B00-2BFF 3030 303D 3297 3299 "
    "1F000-1F0FF 1F170-1FAFF"
)
REGIONAL_INDICATORS = parse_ranges("1F1E6-1F1FF")
SPACE = parse_ranges("9-D 1C-20 85 A0 1680 2000-200A 2028-2029 202F 205F 3000")


def count_tokens(text, options):
    """Return the count of each token of `text`. `options` is a frozen feature's `tokens`."""
    uses_rules_2 = options.get("word_rules", 1) == 2
    text = unicodedata.normalize("NFC", "".join(c for c in text if not (uses_rules_2 and c in INVISIBLE)))
    if options["lowercase"]:
        text = "".join(character.lower()[0] for character in text)
    counts = Counter()
    if options.get("words", True):
        words = [
            word
            for word in split_words(text, uses_rules_2)
            if word not in options["stop_words"] and (len(word) >= options["min_length"] or word[0] in EMOJI)
        ]
        counts.update(" ".join(run) for run in iter_slices(words, 1, options["max_ngram"]))
    if "char_ngrams" in options:
        counts.update("#" + ngram for ngram in iter_char_ngrams(text, options))
    return Counter(dict.fromkeys(counts, 1)) if options["binary"] else counts


def split_words(text, has_emoji):
    words, is_in_word, is_half_flag = [], False, False
    for character in text:
        category = unicodedata.category(character)[0]
        is_word_start = category in "LN" or character == "_"
        completes_flag = is_half_flag and character in REGIONAL_INDICATORS
        if completes_flag or (is_in_word and (is_word_start or category == "M")):
            words[-1] += character
        elif (is_in_word := is_word_start) or (has_emoji and character in EMOJI):
            words.append(character)
        is_half_flag = has_emoji and character in REGIONAL_INDICATORS and not completes_flag
    return words


def iter_char_ngrams(text, options):
    min_length, max_length = options["char_ngrams"]
    runs = ["".join(run) for _, run in groupby(text, SPACE.__contains__)]
    if options["char_scope"] == "text":
        segment = "".join(" " if run[0] in SPACE and len(run) > 1 else run for run in runs)
        yield from iter_slices(segment, min_length, max_length)
        return
    for segment in (f" {run} " for run in runs if run[0] not in SPACE):
        yield from [segment] if len(segment) < min_length else iter_slices(segment, min_length, max_length)


def iter_slices(sequence, min_length, max_length):
    for length in range(min_length, max_length + 1):
        yield from (sequence[start : start + length] for start in range(len(sequence) - length + 1))
