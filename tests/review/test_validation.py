import nbspec

SPEC = {
    "nbspec": 1,
    "classes": ["a", "b"],
    "prior": "uniform",
    "features": {"x": {"type": "bernoulli", "probability": [0.9, 0.2]}},
}


def test_valid_spec_reports_summary(models):
    result = nbspec.validate_spec(models / "penguins.yaml")
    assert result.is_valid and result.summary.startswith("fitted on 344 rows")


def test_failed_example_is_returned_as_error():
    result = nbspec.validate_spec(SPEC | {"examples": [{"row": {"x": True}, "prediction": "b"}]})
    assert not result
    assert [error.path for error in result.errors] == [("examples", 0, "prediction")]


def test_schema_violation_is_returned_as_error():
    assert [error.path for error in nbspec.validate_spec(SPEC | {"alpha": -1}).errors] == [("alpha",)]
