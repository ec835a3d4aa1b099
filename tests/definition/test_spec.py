"""A Spec is immutable, and reports its errors and warnings deterministically."""

import pickle

import pytest

import nbspec


@pytest.mark.parametrize("copy_spec", [lambda spec: spec, lambda spec: pickle.loads(pickle.dumps(spec))])
def test_arrays_and_mappings_are_read_only(models, copy_spec):
    spec = copy_spec(nbspec.load(models / "penguins.yaml").fit(models / "penguins.csv"))
    fitted, parameters = spec.fitted, spec.parameters
    statistics = [entry.statistics for entry in fitted.features.values()]
    array_sets = [*statistics, *parameters.feature_parameters.values()]
    arrays = [getattr(value, "vectors", value) for values in array_sets for value in values.values()]
    for array in fitted.rows, parameters.prior, parameters.offset, *arrays:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1e6
    mappings = [
        fitted.features,
        fitted.settings,
        parameters.weights,
        spec.declaration.get_setting("features"),
    ]
    for mapping in *mappings, *array_sets, spec.declaration.features[0].settings:
        with pytest.raises(TypeError, match="read-only"):
            mapping["key"] = 1


def test_to_dict_returns_independent_copy(models):
    spec = nbspec.load(models / "penguins.yaml")
    mapping = spec.to_dict()
    mapping["features"].clear()
    mapping["fitted"]["rows"][0] = 0
    assert spec == nbspec.load(models / "penguins.yaml")


def test_merging_equal_fits_does_not_double_rows(models):
    spec = nbspec.load(models / "penguins.yaml")
    assert spec.merge(spec, account=nbspec.Account()).fitted.rows.tolist() == spec.fitted.rows.tolist()


def test_from_dict_reports_errors_in_document_order():
    names = [f"f{index}" for index in (7, 3, 9, 1, 5)]
    with pytest.raises(nbspec.SpecError) as caught:
        nbspec.Spec.from_dict({"nbspec": 2, "features": dict.fromkeys(names, "unknown")})
    assert [problem.path[1] for problem in caught.value.problems] == names
