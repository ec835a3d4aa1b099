"""One record of many numbers gives the result of the same row in a batch."""

import numpy as np
import pytest

import nbspec

NAMES = [f"x{index}" for index in range(12)]
CELLS = [0, 1, 1.0, -0.0, 2, 0.5, -1, -1e-300, 1e6, 1e200, 10**400, np.inf, np.nan, None, True, "1", "many"]


@pytest.mark.parametrize("family", ["gaussian", "multinomial", "bernoulli", "poisson", "categorical"])
def test_record_matches_batch(family):
    rng = np.random.default_rng(0)
    is_vector_valued = family in ("multinomial", "bernoulli")
    features = {"x": {"type": family, "columns": NAMES}} if is_vector_valued else dict.fromkeys(NAMES, family)
    X, y = rng.integers(2, size=(90, len(NAMES))), np.arange(90) % 3
    model = nbspec.Spec.from_dict({"nbspec": 1, "features": features}).fit(X, y).compile()
    complete_record = dict(zip(NAMES, X[0].tolist(), strict=True))
    for cell in CELLS:
        record = complete_record | {"x5": cell}
        try:
            expected = model.predict_proba([record])[0]
        except nbspec.DataError as error:
            with pytest.raises(nbspec.DataError) as raised:
                model.predict_proba_one(record)
            assert str(raised.value) == str(error)
        else:
            np.testing.assert_allclose(list(model.predict_proba_one(record).values()), expected, atol=1e-9)
    partial_record = {name: complete_record[name] for name in NAMES[1:]}
    assert model.predict_proba_one(partial_record) == model.predict_proba_one(partial_record | {"x0": None})
