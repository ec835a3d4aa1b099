"""A reference implementation of the format in 60-digit arithmetic. It shares no code with nbspec.

Each function takes a valid spec as plain data (given, frozen or fitted) and one record.
Nothing here validates a spec.
"""

import sys
import unicodedata

import mpmath

from tests import exact_text
from tests.exact_values import (
    InvalidRecordError,
    get_edges,
    is_missing,
    match_level,
    read_cell,
    read_count,
    read_feature_number,
    read_flag,
    to_level,
    validate_count,
)

mp = mpmath.mp.clone()
mp.dps = 60

TIE_TOLERANCE = mp.mpf("1e-12")
PARAMETER_KEYS = {"mean", "rate", "probability", "scores", "counts"}
TOKEN_DEFAULTS = {
    "lowercase": True,
    "min_length": 2,
    "stop_words": [],
    "max_ngram": 1,
    "binary": False,
    "char_scope": "word",
}
DEFAULTS = {"alpha": 1, "missing_values": [], "on_missing": "skip", "on_unseen": "skip"}


def score(spec, record):
    """Return what a conformance row expects.

    That is {"probabilities": floats in class order, "prediction": class or None, "unseen": n},
    or {"invalid": True}.
    """
    try:
        terms, unseen = compute_weighted_terms(spec, record)
    except InvalidRecordError:
        return {"invalid": True}
    scores = [
        apply_overflow(log_prior + sum(term[c] for term in terms))
        for c, log_prior in enumerate(compute_log_priors(spec))
    ]
    best = max(scores)
    if not mp.isfinite(best) or any(mp.isnan(s) for s in scores):
        return {"invalid": True}
    odds = [mp.exp(s - best) for s in scores]
    probabilities = [o / sum(odds) for o in odds]
    return {
        "probabilities": [float(p) for p in probabilities],
        "prediction": predict(spec, scores, probabilities),
        "unseen": unseen,
    }


def compute_tolerance(spec, record):
    """Return how far a float64 probability may lie from the exact one, for a valid record."""
    terms, _ = compute_weighted_terms(spec, record)
    sizes = [abs(t) for term in terms for t in term if mp.isfinite(t)]
    return max(1e-9, 1e-15 * float(max(sizes, default=0)))


def get_classes(spec):
    return spec.get("classes") or spec["fitted"]["classes"]


# Scoring


def predict(spec, scores, probabilities):
    keys = [format_class_key(c) for c in get_classes(spec)]
    thresholds = spec.get("thresholds", {})
    if not isinstance(thresholds, dict):
        thresholds = dict.fromkeys(keys, thresholds)
    possible = [c for c, s in enumerate(scores) if mp.isfinite(s)]
    with_threshold = [c for c in possible if keys[c] in thresholds]
    reached = [c for c in with_threshold if probabilities[c] >= thresholds[keys[c]] - TIE_TOLERANCE]
    candidates = reached or [c for c in possible if c not in with_threshold]
    if not candidates:
        return None
    best = max(scores[c] for c in candidates)
    return get_classes(spec)[next(c for c in candidates if scores[c] >= best - TIE_TOLERANCE)]


def compute_log_priors(spec):
    prior = spec.get("prior", "empirical")
    count = len(get_classes(spec))
    rows = read_fitted_vector(spec, spec["fitted"]["rows"]) if "fitted" in spec else [1] * count
    if prior == "empirical":
        weights = rows
    else:
        declared = [mp.one] * count if prior == "uniform" else read_declared_vector(spec, prior)
        weights = [p if n else mp.zero for p, n in zip(declared, rows, strict=True)]
    offsets = read_fitted_vector(spec, get_calibration(spec).get("offset", {}))
    return [mp.log(p / sum(weights)) + b for p, b in zip(weights, offsets, strict=True)]


def get_calibration(spec):
    return spec.get("fitted", {}).get("calibration", {}) if spec.get("calibrate") else {}


def compute_weighted_terms(spec, record):
    """Return the terms that count towards the scores, and the number of unseen values."""
    terms, unseen_features = [], []
    for feature in select_active_features(spec):
        term = TERMS[feature["type"]](spec, feature, record, unseen_features)
        if term is not None and not (len(set(term)) == 1 and mp.isfinite(term[0])):
            terms.append(term)
    return terms, len(unseen_features)


def select_active_features(spec):
    """Return the features that are read, each with its final `weight`, `offset` and `corrections`."""
    calibration, features = get_calibration(spec), list_features(spec)
    for feature in features:
        name, weight = feature["name"], mp.mpf(feature.get("weight", 1))
        feature["weight"] = weight * calibration.get("weights", {}).get(name, 1)
        feature["offset"] = read_declared_vector(spec, feature.get("offset", {}))
        if weight and name in calibration.get("offsets", {}):
            feature["offset"] = read_fitted_vector(spec, calibration["offsets"][name])
        if weight and name in calibration.get("corrections", {}):
            feature["corrections"] = read_cells(
                read_fitted_vector, spec, feature, calibration["corrections"][name]
            )
    return [f for f in features if f["weight"] or any(f["offset"]) or "corrections" in f] or features[:1]


def apply_weight(feature, term, value_count=1):
    """Return weight × term + value_count × offset. A weight of 0 also removes an impossible class."""
    weight = feature["weight"]
    return [(weight and weight * t) + value_count * b for t, b in zip(term, feature["offset"], strict=True)]


def apply_overflow(x):
    """Return x, or the infinity that float64 would hold in its place."""
    return x * mp.inf if abs(x) > sys.float_info.max else x


# Terms: each returns one weighted number per class, or None if there is no evidence.


def compute_gaussian_term(spec, feature, record, unseen_features):
    x = read_feature_number(feature, record)
    return None if x is None else apply_weight(feature, compute_normal_log_density(spec, feature, mp.mpf(x)))


def compute_lognormal_term(spec, feature, record, unseen_features):
    x = read_feature_number(feature, record)
    if x is None:
        return None
    if x <= 0:
        raise InvalidRecordError
    return apply_weight(
        feature, [t - mp.log(x) for t in compute_normal_log_density(spec, feature, mp.log(x))]
    )


def compute_normal_log_density(spec, feature, x):
    moments = zip(*estimate_means_and_variances(spec, feature), strict=True)
    return apply_floor(feature, [-mp.log(2 * mp.pi * v) / 2 - (x - m) ** 2 / (2 * v) for m, v in moments])


def apply_floor(feature, log_densities):
    return [max(t, mp.log(feature.get("min_density", 0))) for t in log_densities]


def compute_poisson_term(spec, feature, record, unseen_features):
    x = validate_count(read_feature_number(feature, record))
    if x is None:
        return None
    term = [compute_xlogy(x, r) - r - mp.loggamma(mp.mpf(x) + 1) for r in estimate_rates(spec, feature)]
    return apply_weight(feature, apply_floor(feature, term))


def compute_categorical_term(spec, feature, record, unseen_features):
    table, value = build_final_table(spec, feature), record.get(feature["column"])
    if get_edges(feature) is not None:
        return table.get(read_cell(feature, record))
    if is_missing(feature, value):
        return table.get("")
    if (level := match_level(feature, to_level(value), table)) is None:
        if feature["on_unseen"] == "error":
            raise InvalidRecordError
        unseen_features.append(feature)
    return table.get(level)


def compute_pair_term(spec, feature, record, unseen_features):
    return build_final_table(spec, feature).get(tuple(read_cell(axis, record) for axis in list_axes(feature)))


def compute_bernoulli_term(spec, feature, record, unseen_features):
    table = estimate_flag_probabilities(spec, feature)
    values = read_names(feature, record, table, read_flag, unseen_features)
    term = [
        sum(mp.log(table[name][c] if x else 1 - table[name][c]) for name, x in values.items())
        for c in range(len(get_classes(spec)))
    ]
    return apply_weight(feature, term, bool(values) if "tokens" in feature else len(values))


def compute_multinomial_term(spec, feature, record, unseen_features):
    table = estimate_count_probabilities(spec, feature)
    values = read_names(feature, record, table, read_count, unseen_features)
    sign, total = -1 if feature.get("complement") else 1, mp.fsum(values.values())
    term = [
        sign * sum(compute_xlogy(x, table[name][c]) for name, x in values.items())
        for c in range(len(get_classes(spec)))
    ]
    divisor = mp.sqrt(total) if total and feature.get("tokens", {}).get("normalize_length") else 1
    return [t / divisor for t in apply_weight(feature, term, total)]


TERMS = {
    "gaussian": compute_gaussian_term,
    "lognormal": compute_lognormal_term,
    "poisson": compute_poisson_term,
    "categorical": compute_categorical_term,
    "pair": compute_pair_term,
    "bernoulli": compute_bernoulli_term,
    "multinomial": compute_multinomial_term,
}


def compute_xlogy(x, y):
    return x * mp.log(y) if x else mp.zero


# Parameters, given or learned


def list_features(spec):
    """Return each feature in long form, with its name and, if learned, its fitted entry."""
    defaults = {key: spec.get(key, value) for key, value in DEFAULTS.items()}
    result = []
    for name, declared in spec["features"].items():
        long_form = {"type": declared} if isinstance(declared, str) else declared
        feature = {**defaults, "name": name, "column": name, **long_form}
        if "tokens" in feature:
            feature["tokens"] = {"word_rules": spec["nbspec"]} | feature["tokens"]
        if not feature.keys() & PARAMETER_KEYS:
            feature["entry"] = spec["fitted"]["features"][name]
        result.append(feature)
    return result


def list_axes(feature):
    return [
        {key: feature[key] for key in ("missing_values", "on_missing")} | axis for axis in feature["axes"]
    ]


def is_vector_valued(feature):
    return "columns" in feature or "tokens" in feature


def format_class_key(label):
    return label if isinstance(label, str) else to_level(label)


def read_declared_vector(spec, vector):
    """Return a vector of the declaration in class order."""
    if isinstance(vector, dict):
        vector = [vector.get(format_class_key(c), 0) for c in get_classes(spec)]
    return [-mp.inf if x is None else mp.mpf(x) for x in vector]


def read_fitted_vector(spec, vector):
    """Return a vector of `fitted` in class order."""
    if isinstance(vector, list):
        vector = dict(zip(map(format_class_key, spec["fitted"]["classes"]), vector, strict=True))
    return read_declared_vector(spec, vector)


def read_table(read, spec, table):
    pairs = table.items() if isinstance(table, dict) else enumerate(table)
    return {key: read(spec, vector) for key, vector in pairs}


def smooth_counts(counts, alpha):
    """Return a table of counts as one distribution a class."""
    totals = [sum(column) + mp.mpf(alpha) * len(counts) for column in zip(*counts.values(), strict=True)]
    return {
        key: [
            (n + alpha) / total if total else mp.one / len(counts)
            for n, total in zip(vector, totals, strict=True)
        ]
        for key, vector in counts.items()
    }


def read_cells(read, spec, feature, table):
    """Return a table by level, by bin index, or by the two cell indices of a pair."""
    if feature["type"] == "pair":
        return {(i, j): read(spec, vector) for i, row in enumerate(table) for j, vector in enumerate(row)}
    return {
        key if isinstance(key, int) else to_level(key): v for key, v in read_table(read, spec, table).items()
    }


def build_final_table(spec, feature):
    """Return the weighted, corrected and constrained term of each cell."""
    counts = None
    if "scores" in feature:
        table = read_cells(read_declared_vector, spec, feature, feature["scores"])
    elif "probability" in feature:
        table = to_logarithms(read_cells(read_declared_vector, spec, feature, feature["probability"]))
    else:
        counts = read_cells(read_fitted_vector, spec, feature, feature["entry"]["counts"])
        table = estimate_pair_scores(counts) if "axes" in feature else estimate_level_scores(feature, counts)
    for key, term in table.items():
        correction = feature.get("corrections", {}).get(key, [0] * len(term))
        table[key] = [t + b for t, b in zip(apply_weight(feature, term), correction, strict=True)]
    return table | apply_monotonic(spec, feature, table, counts) if "monotonic" in feature else table


def to_logarithms(table):
    return {key: list(map(mp.log, vector)) for key, vector in table.items()}


def estimate_level_scores(feature, counts):
    non_empty = {key: vector for key, vector in counts.items() if any(vector) or isinstance(key, str)}
    neutral = {key: [mp.one] * len(vector) for key, vector in counts.items()}
    return to_logarithms(neutral | smooth_counts(non_empty, feature["alpha"]))


def estimate_pair_scores(counts):
    def sum_vectors(axis=0, index=None):
        return [
            sum(column)
            for column in zip(*(v for key, v in counts.items() if index in (None, key[axis])), strict=True)
        ]

    totals, scores = sum_vectors(), {}
    first, second = (
        smooth_counts({key[axis]: sum_vectors(axis, key[axis]) for key in counts}, 1) for axis in (0, 1)
    )
    m = 5 * len(totals)
    for (i, j), vector in counts.items():
        joint = [total * a * b for total, a, b in zip(totals, first[i], second[j], strict=True)]
        scores[i, j] = [
            mp.log((n * sum(joint) / p + m) / (sum(vector) + m)) if p else mp.zero
            for n, p in zip(vector, joint, strict=True)
        ]
    return scores


def apply_monotonic(spec, feature, table, counts):
    """Return the constrained bins, by the max-min formula of isotonic regression."""
    ((class_key, direction),) = feature["monotonic"].items()
    bins = range(len(get_edges(feature)) + 1)
    sign = 1 if (format_class_key(get_classes(spec)[0]) == class_key) == (direction == "increasing") else -1
    log_odds = [sign * (table[i][0] - table[i][1]) for i in bins]
    weights = [sum(counts[i]) if counts else mp.one for i in bins]
    weights = [max(weight, max(weights) / 10**9) for weight in weights]

    def compute_mean(first, last):
        return mp.fdot(weights[first : last + 1], log_odds[first : last + 1]) / sum(weights[first : last + 1])

    fitted = [
        max(min(compute_mean(first, last) for last in bins[i:]) for first in bins[: i + 1]) for i in bins
    ]
    return {i: [sign * fitted[i], mp.zero] for i in bins}


def read_given_table(spec, feature):
    if "counts" in feature:
        smoothing, totals = (read_declared_vector(spec, feature[key]) for key in ("smoothing", "total"))
        counts = apply_complement(feature, read_table(read_declared_vector, spec, feature["counts"]))
        return {
            token: [(n + a) / total for n, a, total in zip(vector, smoothing, totals, strict=True)]
            for token, vector in counts.items()
        }
    table = feature["probability"]
    return read_table(
        read_declared_vector, spec, table if is_vector_valued(feature) else {feature["column"]: table}
    )


def estimate_flag_probabilities(spec, feature):
    if "entry" not in feature:
        return read_given_table(spec, feature)
    entry, alpha = feature["entry"], feature["alpha"]
    counts = read_table(read_fitted_vector, spec, entry["counts"])
    if not is_vector_valued(feature):
        return {feature["column"]: smooth_counts(counts, alpha)["true"]}
    rows, table = read_fitted_vector(spec, entry["rows"]), {}
    for name, true_counts in counts.items():
        missing_counts = read_fitted_vector(spec, entry.get("missing", {}).get(name, {}))
        false_counts = [
            n - missing - k for n, missing, k in zip(rows, missing_counts, true_counts, strict=True)
        ]
        table[name] = smooth_counts({True: true_counts, False: false_counts}, alpha)[True]
    return table


def estimate_count_probabilities(spec, feature):
    if "entry" not in feature:
        return read_given_table(spec, feature)
    if not is_vector_valued(feature):
        shared = {
            f["name"]: read_fitted_vector(spec, f["entry"]["counts"][f["column"]])
            for f in list_features(spec)
            if f["type"] == "multinomial" and "entry" in f and not is_vector_valued(f)
        }
        return {feature["column"]: smooth_counts(shared, feature["alpha"])[feature["name"]]}
    counts = read_table(read_fitted_vector, spec, feature["entry"]["counts"])
    return smooth_counts(apply_complement(feature, counts), feature["alpha"])


def apply_complement(feature, counts):
    return (
        {name: [sum(v) - n for n in v] for name, v in counts.items()} if feature.get("complement") else counts
    )


def estimate_rates(spec, feature):
    if "entry" not in feature:
        return read_declared_vector(spec, feature["rate"])
    rows, totals = (read_fitted_vector(spec, feature["entry"][key]) for key in ("rows", "total"))
    alpha = feature["alpha"]
    pooled = (sum(totals) + alpha) / sum(rows)
    added_rows = alpha / pooled if alpha else 0
    return [
        (total + alpha) / (n + added_rows) if n else pooled for n, total in zip(rows, totals, strict=True)
    ]


def compute_moments(spec, feature):
    """Return rows, means and variances by class, then the pooled mean and variance."""
    rows, means, variances = (
        read_fitted_vector(spec, feature["entry"][k]) for k in ("rows", "mean", "variance")
    )
    mean = mp.fdot(rows, means) / sum(rows)
    second_moments = [v + (m - mean) ** 2 for m, v in zip(means, variances, strict=True)]
    variance = mp.fdot(rows, second_moments) / sum(rows)
    if mp.sqrt(variance) <= mp.mpf("1e-14") * abs(mean):
        return rows, [mean] * len(rows), [mp.zero] * len(rows), mean, mp.zero
    return rows, means, variances, mean, variance


def estimate_means_and_variances(spec, feature):
    if "entry" not in feature:
        return read_declared_vector(spec, feature["mean"]), read_declared_vector(spec, feature["variance"])
    rows, means, variances, pooled_mean, pooled = compute_moments(spec, feature)
    added, ddof = compute_epsilon(spec, variances, pooled), spec.get("ddof", 0)
    return (
        [m if n else pooled_mean for n, m in zip(rows, means, strict=True)],
        [
            (v if n else pooled) * (n / (n - ddof) if n >= ddof + 1 else 1) + added
            for n, v in zip(rows, variances, strict=True)
        ],
    )


def compute_epsilon(spec, variances, pooled):
    pooled_variances = [
        compute_moments(spec, f)[-1]
        for f in list_features(spec)
        if f["type"] in ("gaussian", "lognormal") and "entry" in f and f.get("weight", 1) > 0
    ]
    max_variance = max(pooled_variances, default=0) or mp.one
    smoothing = spec.get("var_smoothing", "auto")
    if smoothing != "auto":
        return smoothing * max_variance
    cap = min((v for v in variances if v > 0), default=pooled) / 100
    if not pooled or max_variance / 10**9 <= cap:
        return max_variance / 10**9
    return max(cap, pooled / 10**9)


# Columns and tokens


def read_names(feature, record, names, read, unseen_features):
    """Return the value of each name of a table, leaving out those that are missing."""
    if "tokens" not in feature:
        values = {name: read(feature, record.get(name)) for name in names}
        return {name: x for name, x in values.items() if x is not None}
    value = record.get(feature["column"])
    if is_missing(feature, value):
        return {}
    counts = count_tokens(value if isinstance(value, str) else to_level(value), feature["tokens"])
    if counts.keys().isdisjoint(names):
        unseen_features.append(feature)
    return {name: counts[name] for name in names}


def count_tokens(text, options):
    """Return the count of each token in a text, given any subset of the options."""
    options = TOKEN_DEFAULTS | options
    stop_words = [unicodedata.normalize("NFC", word) for word in options["stop_words"]]
    if options["lowercase"]:
        stop_words = ["".join(character.lower()[0] for character in word) for word in stop_words]
    return exact_text.count_tokens(text, options | {"stop_words": stop_words})
