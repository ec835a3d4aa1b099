"""Seeded random frozen specs, and typed rows for them, for testing any scorer against another."""

import numpy as np

KINDS = (
    "gaussian",
    "lognormal",
    "poisson",
    "categorical",
    "edges",
    "bernoulli",
    "binarize",
    "bernoulli columns",
    "multinomial",
    "multinomial columns",
    "complement",
)
VERSION_2_KINDS = (
    "missing level",
    "missing bin",
    "scores",
    "pair",
    "offset",
    "floored gaussian",
    "floored poisson",
)
LEVELS = ["red", "green", "blue", "007", "7", "o'clock", "日本"]


def generate_random_spec(seed, classes=3, features=8, zeros=0.0, kinds=KINDS):
    """`zeros` is the fraction of probabilities and rates that are exactly 0, as with `alpha: 0`."""
    rng = np.random.default_rng(seed)

    def draw_probabilities(zeros=zeros):
        return np.where(rng.random(classes) < zeros, 0, rng.uniform(0.02, 0.98, classes)).tolist()

    def draw_scores():
        return [float(np.log(p)) + 1 if p else None for p in draw_probabilities()]

    def generate_axis(column):
        on_missing = str(rng.choice(["skip", "level"]))
        cells = {"levels": LEVELS[:3]} if rng.random() < 0.5 else {"edges": [-1, 0, 0.5]}
        return {"column": column, **cells, "on_missing": on_missing}, 4 + (on_missing == "level")

    def generate_version_2_feature(name, kind):
        if kind == "pair":
            (first, height), (second, width) = generate_axis(f"{name}_0"), generate_axis(f"{name}_1")
            scores = [[draw_scores() for _ in range(width)] for _ in range(height)]
            return {"type": "pair", "axes": [first, second], "scores": scores}
        if kind == "scores":
            return {"type": "categorical", "scores": {level: draw_scores() for level in LEVELS[:5]}}
        if kind == "offset":
            base_kind = rng.choice(["gaussian", "lognormal", "poisson", "bernoulli columns", "multinomial"])
            return generate_feature(name, str(base_kind)) | {"offset": rng.normal(size=classes).tolist()}
        if kind.startswith("floored"):
            return generate_feature(name, kind.split()[1]) | {"min_density": 0.05}
        feature = generate_feature(name, "edges" if kind == "missing bin" else "categorical")
        table, vector = feature["probability"], draw_probabilities()
        table = [*table, vector] if kind == "missing bin" else table | {"": vector}
        return feature | {"on_missing": "level", "probability": table}

    def generate_feature(name, kind):
        if kind in VERSION_2_KINDS:
            return generate_version_2_feature(name, kind)
        names = [f"{name}_{i}" for i in range(3)]
        if kind in ("gaussian", "lognormal"):
            mean, variance = rng.normal(size=classes), rng.uniform(0.2, 3, classes)
            return {"type": kind, "mean": mean.tolist(), "variance": variance.tolist()}
        if kind == "poisson":
            return {"type": kind, "rate": [5 * p for p in draw_probabilities()]}
        if kind == "categorical":
            return {
                "type": kind,
                "probability": {level: draw_probabilities() for level in LEVELS[: rng.integers(2, 8)]},
            }
        if kind == "edges":
            return {
                "type": "categorical",
                "edges": [-1, 0, 0.5],
                "probability": [draw_probabilities() for _ in range(4)],
            }
        if kind == "binarize":
            return {"type": "bernoulli", "binarize": 0.5, "probability": draw_probabilities()}
        if kind == "complement":
            table = {column: draw_probabilities(0) for column in names}
            return {"type": "multinomial", "columns": names, "complement": True, "probability": table}
        if kind.endswith("columns"):
            return {
                "type": kind.split()[0],
                "columns": names,
                "probability": {c: draw_probabilities() for c in names},
            }
        return {"type": kind, "probability": draw_probabilities()}

    order = rng.permutation(len(kinds))
    return {
        "nbspec": 1 if set(kinds) <= set(KINDS) else 2,
        "classes": [f"c{i}" for i in range(classes)],
        "prior": rng.dirichlet(np.full(classes, 5)).tolist(),
        "features": {
            f"f{i}": generate_feature(f"f{i}", kinds[order[i % len(kinds)]])
            | {"weight": float(rng.choice([1, 1, 1, 0.5, 2, 0]))}
            for i in range(features)
        },
    }


def generate_random_rows(spec, seed, rows=20, missing=0.15):
    """Return valid records with every column: floats, text for levels (some unseen), and None if missing."""
    rng = np.random.default_rng(seed)

    def generate_cell(feature):
        if rng.random() < missing:
            return None
        if "edges" in feature or "binarize" in feature:
            return float(rng.choice([-1, 0, 0.5, rng.normal()]))
        return {
            "gaussian": lambda: float(rng.normal(0, 2)),
            "lognormal": lambda: float(rng.lognormal()),
            "categorical": lambda: LEVELS[rng.integers(len(LEVELS))],
            "bernoulli": lambda: float(rng.integers(2)),
        }.get(feature.get("type", "categorical"), lambda: float(rng.poisson(1.5)))()

    features = [
        (axis.get("column", name), axis)
        for name, feature in spec["features"].items()
        for axis in feature.get("axes", [feature])
    ]
    return [
        {c: generate_cell(f) for name, f in features for c in f.get("columns", [name])} for _ in range(rows)
    ]
