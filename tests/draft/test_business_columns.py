"""Drafting formatted numbers, dates, informative missing values, codes and personal data."""

import numpy as np
import pandas as pd
import pytest

import nbspec
from nbspec.draft import draft_spec, profiling

ROWS = 3000


def draft_features(columns, y, **options):
    return draft_spec(columns, y=y, account=nbspec.Account(), **options).to_dict()["features"]


def predict_positive(**columns):
    return nbspec.load("m.yaml").compile().predict_proba(columns)[:, 1]


def draw_classes(rng, probabilities):
    return (rng.random(len(probabilities)) < probabilities).astype(int)


@pytest.mark.parametrize(
    ("render", "number_format"),
    [
        (lambda n: f"${n:,.2f}", {"unit": "$", "thousands": ","}),
        (lambda n: f"{n:,} EUR".replace(",", "."), {"unit": "EUR", "thousands": ".", "decimal": ","}),
        (lambda n: f"{n:,}.5".replace(",", "'").removesuffix(".5"), {"thousands": "'"}),
        (lambda n: f"{n:,}".replace(",", "\xa0"), {"thousands": " "}),
        (lambda n: f"({-n:,})" if n < 0 else f"{n:,}", {"thousands": ","}),
        (lambda n: f"{-n}-" if n < 0 else str(n), {}),
        (lambda n: f"{100 * n}%", {"unit": "%"}),
        (lambda n: f"{n} months", {"unit": ["month", "months"], "thousands": ","}),
    ],
)
def test_formatted_numbers_give_the_model_of_plain_numbers(init, rng, y, render, number_format):
    numbers = (rng.normal(2 * y) * 1500).astype(int)
    feature = init({"x": list(map(render, numbers.tolist())), "y": y})[0]["features"]["x"]
    assert feature == {**draft_features({"x": numbers}, y)["x"], "number_format": number_format}


def test_point_before_three_digits_among_larger_integers_separates_thousands(init, rng, y):
    amounts = rng.normal(800 + 400 * y, 150).astype(int)
    columns = {"amount": [f"{n:,}".replace(",", ".") for n in amounts], "length": rng.normal(5 + y).round(3)}
    spec, _, stderr = init({**columns, "y": y})
    assert spec["features"]["amount"]["number_format"]["thousands"] == "." and '"amount" has' in stderr
    assert "number_format" not in spec["features"]["length"]


def test_accounting_zero_gets_the_missing_bin(init, rng, y):
    cells = [f"$ {n:,}" if n % 9 else "$ -" for n in rng.poisson(2000 + 50 * y)]
    assert init({"x": cells, "y": y})[0]["features"]["x"]["on_missing"] == "level"


def test_format_accepts_ordinary_new_values(init, rng, y):
    init({"price": [f"${n}" for n in rng.poisson(300 + 30 * y)], "y": y})
    assert predict_positive(price=["$1,200.50", "-$5", "250"]).round().tolist() == [1, 0, 0]


def test_censored_and_infinite_values_fall_in_outer_bins(init, rng):
    x = rng.lognormal(2, 1.5, ROWS).round(1)
    y = (x > 100) | (x < 0.5) | (rng.random(ROWS) < 0.1)
    cells = np.select([x > 100, x < 0.5], [">100", "<0.5"], x.astype(str))
    ratio = np.where(rng.random(ROWS) < 0.05, np.inf, rng.random(ROWS))
    features = init({"x": cells, "ratio": ratio, "y": y})[0]["features"]
    assert features["x"]["number_format"] == {"censored": True} and "missing_values" not in str(features)
    assert (predict_positive(x=[">100", "<0.5", "0.5", "20"], ratio=["inf"] * 4) > 0.8).tolist() == [
        True,
        True,
        False,
        False,
    ]


def test_number_is_never_a_missing_marker(init, rng, y):
    counts = rng.poisson(500 + 30 * y).tolist()
    spec, _, stderr = init(
        {
            "wide": [*counts[1:], "５００．５"],
            "grouped": [*counts[1:], "1,001"],
            "mixed": [*counts[1:], "12 kg"],
            "y": y,
        }
    )
    assert spec["features"]["grouped"]["number_format"] == {"thousands": ","}
    assert "missing_values" not in str(spec) and '"mixed" is excluded' in stderr and "12 kg" in stderr


def test_format_holds_for_rows_outside_the_sample(init, rng, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_SAMPLE_ROWS", 2000)
    y = rng.integers(2, size=30_000)
    prices = [f"${n}" for n in rng.poisson(300 + 30 * y)]
    prices[100:103] = ">$900", "pending", "$1,200"
    days = [f"0{2 + c}/0{n}/2024" for c, n in zip(y, rng.integers(1, 10, len(y)), strict=True)]
    days[200] = "02/13/2024"
    features = init({"price": prices, "day": days, "y": y})[0]["features"]
    assert features["price"]["number_format"]["censored"] and features["price"]["missing_values"] == [
        "pending"
    ]
    assert features["day weekday"]["date"]["format"] == "%m/%d/%Y"


def test_missing_values_get_a_level_only_where_they_predict(init, rng, y):
    is_missing, is_noise = rng.random(ROWS) < 0.1 + 0.3 * y, rng.random(ROWS) < 0.2
    columns = {
        "income": np.where(is_missing, np.nan, rng.normal(size=ROWS)),
        "job": np.where(is_missing, "?", rng.choice(["a", "b"], ROWS)),
        "mark": np.where(is_missing, "x", ""),
        "one": np.where(is_missing, 1, np.nan),
        "noise": np.where(is_noise, np.nan, rng.normal(y)),
    }
    features = init({**columns, "y": y})[0]["features"]
    assert [name for name in columns if "on_missing" in features[name]] == ["income", "job", "mark", "one"]


def test_missing_level_is_drafted_from_twenty_rows():
    income = [None] * 10 + [40, 60] * 5
    assert (
        draft_features({"income": income}, [1] * 8 + [0] * 2 + [1] * 2 + [0] * 8)["income"]["on_missing"]
        == "level"
    )


@pytest.mark.parametrize(
    "date_format", [None, "%d/%m/%Y %H:%M", "%b %d, %Y %I:%M %p", "%Y-%m-%d %H:%M:%S UTC"]
)
def test_predictive_date_parts_are_drafted(rng, date_format):
    times = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(10**6, size=ROWS), "min"))
    y = draw_classes(rng, 0.1 + 0.4 * (times.dt.day_of_week > 4) + 0.4 * (times.dt.hour < 6))
    features = draft_features({"time": times.dt.strftime(date_format) if date_format else times}, y)
    format_setting = {"format": date_format} if date_format else {}
    assert [features[f"time {part}"]["date"] for part in ("weekday", "hour")] == [
        {**format_setting, "part": part} for part in ("weekday", "hour")
    ]
    assert "time month" not in features


def test_days_between_dates_carry_over_to_later_rows(init, rng):
    start, days = (
        pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D"),
        rng.integers(200, size=ROWS),
    )
    end = start + pd.to_timedelta(days, "D")
    columns = {
        "opened": start.strftime("%Y%m%d"),
        "closed": end.strftime("%d.%m.%Y"),
        "y": draw_classes(rng, 0.1 + 0.8 * (days > 90)),
    }
    assert init(columns)[0]["features"]["days from opened to closed"]["date"]["since"] == "opened"
    assert predict_positive(
        opened=["20300101"] * 2, closed=["20.01.2030", "20.06.2030"]
    ).round().tolist() == [0, 1]


def test_trend_within_one_year_is_not_drafted_as_a_month(rng):
    days = pd.date_range("2024-01-01", periods=ROWS, freq="h").normalize()
    assert list(draft_features({"day": days, "x": rng.normal(size=ROWS)}, days.month > 2)) == ["x"]


@pytest.mark.parametrize(
    ("name", "first", "step"), [("c", 1_700_006_400, 86_400), ("Order Date", 45_000, 1), ("c", 202_401, 1)]
)
def test_dates_written_as_numbers_are_excluded(rng, y, name, first, step):
    dates = first + step * (rng.integers(6, size=ROWS) + 6 * y)
    assert list(draft_features({name: dates, "x": rng.normal(y)}, y)) == ["x"]


def test_categorical_type_gives_levels_and_lettered_ids_give_no_warning(rng, y):
    account = nbspec.Account()
    ids = [f"{n:04}-ABCDE" for n in range(ROWS)]
    spec = draft_spec(
        pd.DataFrame({"key": ids, "store": pd.Categorical(rng.poisson(2 + y))}), y=y, account=account
    )
    assert spec.to_dict()["features"] == {"store": "categorical"} and not account.warnings


def test_ambiguous_day_and_month_emit_warning(init, rng, y):
    days = [f"{day:02}/{month:02}/2024" for day, month in rng.integers(1, 13, (ROWS, 2))]
    spec, _, stderr = init({"day": days, "x": rng.normal(y), "y": y})
    assert list(spec["features"]) == ["x"] and "day and month are ambiguous" in stderr


@pytest.mark.parametrize(
    "codes",
    [["3.1", "3.10", "3.2", "4.1"], [str(2**60 + n) for n in range(4)], [2**60 + n for n in range(4)]],
)
def test_codes_that_are_equal_as_floats_stay_distinct(rng, codes):
    indices = rng.integers(4, size=ROWS)
    columns, y = (
        {"section": [codes[index] for index in indices]},
        draw_classes(rng, 0.1 + 0.8 * (indices % 2)),
    )
    assert draft_spec(columns, y=y).fit(columns, y).compile().predict({"section": codes}).tolist() == [
        0,
        1,
        0,
        1,
    ]


def test_amounts_with_erratic_classes_stay_ordered(init, rng):
    amounts = np.r_[0, rng.choice(np.arange(100, 20_000, 50), 90, replace=False)]
    indices = rng.integers(len(amounts), size=ROWS) * (rng.random(ROWS) < 0.5)
    assert (
        "edges"
        in init({"x": amounts[indices], "y": draw_classes(rng, 0.05 + 0.9 * (indices % 2))})[0]["features"][
            "x"
        ]
    )
    assert (predict_positive(x=amounts) == predict_positive(x=amounts + 2)).all()


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("c", "user{}@example.com"),
        ("c", "(415) 555-01{:02}"),
        ("c", "+44 20 7946 00{:02}"),
        ("c", "41555501{:02}"),
        ("c", "079460{:02}123"),
        ("c", "555-12{:02}"),
        ("c", "078-05-11{:02}"),
        ("c", "4111 1111 1111 11{:02}"),
        ("c", "DE89370400440532013{:03}"),
        ("c", "192.168.100.{}"),
        ("c", "sk_live_a8F3k2Lm9Qx7Zp{}"),
        ("c", "41111111111111{:02}"),
        ("Phone", "55512{:02}"),
        ("Last Name", "Surname{:c}"),
    ],
)
@pytest.mark.parametrize("level_count", [1, 12])
def test_personal_data_is_excluded_even_if_it_repeats(rng, y, name, template, level_count):
    offset = 97 if name == "Last Name" else 1
    cells = [template.format(offset + n) for n in (rng.integers(6, size=300) + 6 * y[:300]) % level_count]
    spec = draft_spec({name: cells, "x": rng.normal(y[:300])}, y=y[:300], account=nbspec.Account())
    assert spec.declaration.columns == ("x",) and cells[0] not in spec.dumps()


def test_one_address_among_levels_or_markers_is_not_stored(rng, y):
    columns = {"channel": rng.choice(["web", "shop"], ROWS).tolist(), "amount": rng.normal(y).tolist()}
    for cells in columns.values():
        cells[7] = "ask ann@example.com"
    assert list(draft_features({**columns, "x": rng.normal(y)}, y)) == ["x"]


@pytest.mark.parametrize(
    "levels",
    [
        ["10000-19999", "20000-29999", "500-1000"],
        ["10.000-19.999", "2019-2020"],
        ["5A", "6A"],
        ["A-1234567", "B-2345678"],
    ],
)
def test_ranges_and_product_codes_are_levels(rng, y, levels):
    assert draft_features({"phone plan": rng.choice(levels, ROWS)}, y) == {"phone plan": "categorical"}


def test_interaction_is_drafted_as_a_pair_with_the_formats_of_its_columns(init, rng):
    x, plan = rng.integers(3000, size=ROWS), rng.choice(["basic", "plus"], ROWS)
    y = draw_classes(rng, 0.1 + 0.8 * ((x > 1500) ^ (plan == "plus")))
    features = init({"x": [f"${n:,}" for n in x], "plan": plan, "noise": rng.normal(size=ROWS), "y": y})[0][
        "features"
    ]
    assert list(features) == ["x", "plan", "noise", "x and plan"]
    assert predict_positive(
        x=["$100", "$2,900"] * 2, plan=["basic"] * 2 + ["plus"] * 2, noise=[0] * 4
    ).round().tolist() == [0, 1, 1, 0]


def test_monotonic_draft_has_few_large_bins_and_monotonic_probabilities(init, rng):
    columns = {"debt": rng.lognormal(size=ROWS), "age": rng.integers(18, 80, ROWS)}
    is_bad = draw_classes(rng, 1 / (1 + np.exp(columns["age"] / 20 - np.log(columns["debt"]) - 1)))
    features = init({**columns, "y": np.array(["good", "bad"])[is_bad]}, "--monotonic")[0]["features"]
    assert [feature["monotonic"] for feature in features.values()] == [
        {"bad": "increasing"},
        {"bad": "decreasing"},
    ]
    for name, values in columns.items():
        bin_rows = np.bincount(np.searchsorted(features[name]["edges"], values, "right"))
        assert 3 <= len(bin_rows) <= 8 and bin_rows.min() >= 0.05 * ROWS
    assert (np.diff(predict_positive(debt=np.linspace(0, 9, 50), age=[40] * 50)) <= 0).all()


def test_free_text_is_drafted_only_if_it_matters(rng, y):
    columns = {
        name: [
            " ".join(f"word{n}" for n in row)
            for row in rng.integers(100, size=(ROWS, 8)) + shift * y[:, None]
        ]
        for name, shift in {"weak": 0, "strong": 20}.items()
    }
    columns["x"] = rng.normal(y)
    assert list(draft_features(columns, y)) == ["strong", "x"]
    assert list(draft_features(columns, y, monotonic=True)) == ["x"]


def test_monotonic_needs_two_classes(models):
    with pytest.raises(nbspec.DataError, match="`monotonic` needs 2 classes"):
        draft_spec(models / "penguins.csv", "species", monotonic=True)
