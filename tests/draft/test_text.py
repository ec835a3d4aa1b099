import numpy as np
import pytest

import nbspec


def generate_data(make_text, row_count=400):
    rng, y = np.random.default_rng(0), np.arange(row_count) % 2
    return {"text": [make_text(rng, label) for label in y], "y": y}


def draft_tokens(data):
    draft = nbspec.draft_spec(data, target="y")
    model = draft.fit({name: column[:300] for name, column in data.items()}).compile()
    assert (model.predict(data) == data["y"])[300:].mean() > 0.85
    return draft.to_dict()["features"]["text"]["tokens"]


def test_words_are_preferred_when_characters_add_nothing():
    words = np.array(
        ["river", "stone", "cloud", "green", "table", "house", "light", "night", "water", "paper"]
    )
    data = generate_data(lambda rng, label: " ".join([*rng.choice(words, 7), ("refund", "parcel")[label]]))
    assert draft_tokens(data) == {"binary": True, "normalize_length": True}


def test_script_without_spaces_gets_character_ngrams():
    data = generate_data(
        lambda rng, label: "".join(map(chr, 0x4E00 + 20 * label + rng.integers(50, size=12)))
    )
    assert draft_tokens(data)["char_ngrams"][0] == 1


def test_word_order_gets_bigrams():
    words = np.array(
        ["river", "stone", "cloud", "green", "table", "house", "light", "night", "water", "paper"]
    )
    data = generate_data(
        lambda rng, label: " ".join([*rng.choice(words, 5), ("not good bad", "not bad good")[label]])
    )
    assert draft_tokens(data)["max_ngram"] == 2


@pytest.mark.filterwarnings("ignore::nbspec.NbspecWarning")
@pytest.mark.parametrize(
    "make_text",
    [
        lambda rng, label: " ".join(f"user{index}@example.com" for index in rng.integers(10**6, size=7)),
        lambda rng, label: " ".join(rng.choice(list("?!.,"), 7)),
    ],
)
def test_draft_of_text_without_words_can_be_fitted(make_text):
    data = generate_data(make_text, 30) | {"x": np.arange(30) % 2 * 0.5 + np.arange(30) % 3}
    assert "user" not in nbspec.draft_spec(data, target="y").fit(data).dumps()
