"""Raw text beside CountVectorizer, and wide specs beside PyYAML with jsonschema.

`python -m benchmarks.text DIRECTORY` instead measures speed, and the accuracy of unedited drafts, on
SMSSpamCollection and banking77/{train,test}.csv in DIRECTORY. It also reads languages_{train,test}.csv and
chinese_{train,test}.csv if they exist; their columns are `text` and the class.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
import pandas as pd
import yaml
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import nbspec
from benchmarks.arrays import compare_jobs
from benchmarks.timing import format_duration, format_ratio, measure_min_time, print_header, print_row
from nbspec.document.schema import load_schema
from nbspec.spec import replace_fit

DECLARATION = "nbspec: 1\nfeatures:\n  text: {type: multinomial, tokens: {keep_identifiers: true}}\n"
ANALYZERS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "words": ({}, {}),
    "words and bigrams": ({"max_ngram": 2}, {"ngram_range": (1, 2)}),
    "character 2- to 4-grams": (
        {"words": False, "char_ngrams": [2, 4]},
        {"analyzer": "char_wb", "ngram_range": (2, 4)},
    ),
}


def generate_messages(count: int, vocabulary: int, classes: int) -> tuple[list[str], Any]:
    """About 15 words each, by Zipf's law, with capitals, punctuation and some accents."""
    rng = np.random.default_rng(0)
    letters = np.array(list("etaoinshrdlucmfwyp") * 20 + ["é"])
    words = list(
        dict.fromkeys("".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(2 * vocabulary))
    )
    words = sorted(words[:vocabulary], key=len)
    word_indices = (vocabulary ** rng.random((count, 25))).astype(int) - 1
    texts = [
        " ".join(words[index] for index in row[:size]).capitalize() + "."
        for row, size in zip(word_indices, rng.integers(5, 26, count), strict=True)
    ]
    return texts, rng.integers(classes, size=count)


def benchmark_text(name: str, texts: list[str], y: Any) -> None:
    print_header(name, "nbspec", "`CountVectorizer`, `MultinomialNB`", "ratio")
    for analyzer, (tokens, peer_options) in ANALYZERS.items():
        benchmark_analyzer(analyzer, tokens, CountVectorizer(min_df=2, **peer_options), texts, y)


def benchmark_analyzer(name: str, tokens: dict[str, Any], vectorizer: Any, texts: list[str], y: Any) -> None:
    """The timed fit masks identifiers, as by default. The scored model keeps them, to equal the peer."""

    def build_spec(**options: Any) -> nbspec.Spec:
        feature = {"type": "multinomial", "tokens": tokens | options}
        return nbspec.Spec.from_dict({"nbspec": 2, "features": {"text": feature}})

    data, record, peer = {"text": texts}, {"text": texts[0]}, make_pipeline(vectorizer, MultinomialNB())
    compare_jobs(f"{name}: `fit`", partial(build_spec().fit, data, y), partial(peer.fit, texts, y), False)
    model = build_spec(keep_identifiers=True, word_rules=1).fit(data, y).compile()
    compare_jobs(
        f"{name}: `predict_proba`", partial(model.predict_proba, data), partial(peer.predict_proba, texts)
    )
    compare_jobs(
        f"{name}: one message",
        lambda: list(model.predict_proba_one(record).values()),
        lambda: peer.predict_proba(texts[:1])[0],
    )


def benchmark_draft(name: str, train: pd.DataFrame, test: pd.DataFrame) -> None:
    """Print the test log loss, accuracy and training time (one run) of an unedited draft and of its peer."""
    target = train.columns[1]
    if name in ("SMS", "banking77"):
        peer_name, vectorizer = (
            "TF-IDF, logistic regression",
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        )
        peer = make_pipeline(vectorizer, LogisticRegression(C=100, max_iter=1000))
    else:
        peer_name, vectorizer = (
            "character n-grams, `MultinomialNB`",
            CountVectorizer(analyzer="char_wb", ngram_range=(1, 3)),
        )
        peer = make_pipeline(vectorizer, MultinomialNB(alpha=0.1))
    start = time.perf_counter()
    model = nbspec.draft_spec(train, target=target).fit(train).compile()
    middle = time.perf_counter()
    peer.fit(train["text"], train[target])
    seconds, peer_seconds = middle - start, time.perf_counter() - middle
    for method, classes, probabilities, duration in (
        ("nbspec draft", np.array(model.classes), model.predict_proba(test), seconds),
        (peer_name, peer.classes_, peer.predict_proba(test["text"]), peer_seconds),
    ):
        loss = log_loss(test[target], probabilities, labels=classes)
        accuracy = accuracy_score(test[target], classes[probabilities.argmax(axis=1)])
        print_row(name, method, f"{loss:.3f}", f"{accuracy:.3f}", format_duration(duration))


def benchmark_wide_spec(tokens: int, classes: int, path: Path) -> None:
    texts, y = generate_messages(2 * tokens if classes == 2 else tokens, tokens, classes)
    texts = [f"{text} w{index % tokens}" for index, text in enumerate(texts)]
    mapping = nbspec.loads(DECLARATION).fit({"text": texts}, y).to_dict()
    entry = mapping["fitted"]["features"]["text"]
    entry["counts"] = dict(list(entry["counts"].items())[:tokens])
    spec = nbspec.Spec.from_dict(mapping)
    spec.save(path)

    start = time.perf_counter()  # one run, as the peer takes several seconds
    jsonschema.Draft202012Validator(load_schema()).validate(yaml.load(path.read_bytes(), yaml.CSafeLoader))
    peer_seconds = time.perf_counter() - start

    def save_copy() -> None:
        path.with_stem("copy").unlink(missing_ok=True)
        replace_fit(nbspec.loads(DECLARATION), spec.fitted).save(path.with_stem("copy"))

    jobs = {
        "load, check and compile": lambda: nbspec.load(path).compile(),
        "write back, read back and save": save_copy,
    }
    for name, job in jobs.items():
        seconds, _ = measure_min_time(job, min_runs=2)
        durations = map(format_duration, (seconds, peer_seconds))
        print_row(
            f"{tokens:,} tokens, {classes} classes: {name}", *durations, format_ratio(peer_seconds / seconds)
        )


def main() -> None:
    benchmark_text("20,000 synthetic messages", *generate_messages(20_000, 50_000, 2))
    print_header("wide specs", "nbspec", "`yaml.load`, jsonschema", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        for tokens, classes in (50_000, 2), (10_000, 77):
            benchmark_wide_spec(tokens, classes, Path(directory, "m.yaml"))


def iter_public_sets(directory: Path) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame]]:
    """Yield each data set's name, training rows and test rows. Every third SMS message is a test row."""
    messages = pd.read_csv(directory / "SMSSpamCollection", sep="\t", quoting=3, names=["category", "text"])
    messages, is_test = messages[["text", "category"]], np.arange(len(messages)) % 3 == 2
    yield "SMS", messages[~is_test], messages[is_test]
    for name, prefix in ("banking77", "banking77/"), ("15 languages", "languages_"), ("Chinese", "chinese_"):
        paths = [directory / f"{prefix}{split}.csv" for split in ("train", "test")]
        if paths[0].exists():
            train, test = (pd.read_csv(path, keep_default_na=False) for path in paths)
            yield name, train, test


def benchmark_public_sets(directory: Path) -> None:
    data_sets = list(iter_public_sets(directory))
    for name, train, test in data_sets[:2]:
        frame = pd.concat([train, test])
        labels = pd.factorize(frame["category"], sort=True)[0]
        benchmark_text(f"{name}, {len(frame):,} texts", frame["text"].tolist(), labels)
    print_header("data", "model", "log loss", "accuracy", "training time")
    for data_set in data_sets:
        benchmark_draft(*data_set)


if __name__ == "__main__":
    if sys.argv[1:]:
        benchmark_public_sets(Path(sys.argv[1]))
    else:
        main()
