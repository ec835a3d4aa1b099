from tests.datasets import make_spec


def test_html_display_escapes_names_and_classes():
    data = {"<i>": ["u", "v"] * 20}
    model = make_spec({"<i>": "categorical"}).fit(data, ["<b>", "y"] * 20).compile()
    for html in model._repr_html_(), model.explain(data)._repr_html_():
        assert "&lt;i&gt;" in html
        assert "&lt;b&gt;" in html
        assert "<i>" not in html
    assert model.explain(data)._repr_html_().count("<tr>") == 11
