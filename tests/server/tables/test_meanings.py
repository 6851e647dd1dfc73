"""A cell keeps its meaning: codes stay as typed, and a column means to a fit what it meant."""

import json
from datetime import date, datetime, timedelta, timezone

import pytest
from daemon import csv_of
from fitting import codes, run
from reading import described, fit_of, inputs_of, messages, predict, refusal
from shops import members_of


def table(**columns):
    (first, *_) = columns.values()
    return csv_of(columns | {"y": [row % 7 for row in range(len(first))]})


def span_of(fit):
    """The first and the last date of a fit's first feature."""
    feature = fit["encoding"]["features"][0]
    return [datetime.fromtimestamp(feature[end], timezone.utc).date() for end in ["low", "high"]]


def means(daemon, fit, body, **options):
    return predict(daemon, fit, body, **options)["targets"]["y"]["mean"]


# ---- Codes ----


@pytest.mark.parametrize("cells", [["00501", "02134", "10001"], ["007", "12", "7"]])
def test_leading_zeros_mark_a_code(daemon, cells):
    body = table(k=cells[::-1] * 4)
    fit = fit_of(daemon, body)
    assert described(fit["table"])["k"] == ("category", 0, cells)
    assert "numeric=" in messages(fit["table"], "read_as_words")[0]
    assert described(daemon.upload(body, numeric="k"))["k"][0] == "number"
    alone = [means(daemon, fit, f"k\n{cell}\n".encode())[0] for cell in cells]
    assert alone == means(daemon, fit, table(k=cells)) and len(set(alone)) == 3


def test_codes_are_a_sweeps_keys_as_typed(daemon):
    dataset = daemon.upload(table(k=["7", "007"] * 8, x=range(16)))
    job = {"kind": "sweep", "dataset": dataset["id"], "target": "y", "by": "k", "method": "prior"}
    job = run(daemon, job | {"model": {"hidden": []}, "validate": None})
    assert [member["key"] for member in members_of(daemon, job)] == ["007", "7"]


def test_one_slip_does_not_make_codes_of_numbers(daemon):
    assert described(daemon.upload(table(x=["120", "05", "7", "33"])))["x"][0] == "number"


def test_versions_stay_apart(daemon):
    versions = ["1.1", "1.10", "1.2"]
    assert described(daemon.upload(table(k=versions), categorical="k"))["k"][2] == versions
    assert described(daemon.upload(json.dumps({"k": versions * 4}).encode()))["k"][2] == versions
    assert described(daemon.upload(table(k=["1", "1.0", "2.5"]), categorical="k"))["k"][2] == [
        1,
        2.5,
    ]


# ---- Missing values ----


@pytest.mark.parametrize(
    ("body", "missing", "levels", "warning"),
    [
        (b'[{"k": "EU"}, {"k": "NA"}, {"k": null}]', 1, ["EU", "NA"], None),
        (b'"k","y"\n"EU",0\n"NA",1\nNA,2\n', 1, ["EU", "NA"], "read_as_level"),
        (b'"k","y"\n"EU",0\nNA,2\n', 1, ["EU"], None),
        (b"k,y\nNA,0\nEU,1\n,2\n", 1, ["EU", "NA"], "read_as_level"),
        (b"k,x,y\nNA,,0\nEU,1,1\n", 0, ["EU", "NA"], "read_as_level"),
        (b"k,y\nNA,0\nEU,1\n", 1, ["EU"], "read_as_missing"),
        (b"k,x,y\nNA,NA,0\nEU,,1\nEU,1,1\n", 1, ["EU"], "read_as_missing"),
        (b'"k","y"\n"NA","0"\n"EU","1"\n', 1, ["EU"], "read_as_missing"),
    ],
    ids=["JSON", "quoted", "bare", "gaps", "gaps beside", "plain", "among numbers", "all quoted"],
)
def test_na_is_a_level_where_the_file_shows_it(daemon, body, missing, levels, warning):
    dataset = daemon.upload(body)
    assert described(dataset)["k"] == ("category", missing, levels)
    assert codes(dataset["warnings"]) == ([warning] if warning else [])
    assert all('"NA"' in n["message"] and "missing=" in n["message"] for n in dataset["warnings"])


def test_na_means_to_a_fit_what_it_meant(daemon):
    as_level, as_missing = (fit_of(daemon, table(k=["NA", "EU", last] * 3)) for last in ["", "AS"])
    level, missing = means(daemon, as_level, b'[{"k": "NA"}, {"k": null}]')
    assert means(daemon, as_level, b"k\nNA\n") == [level] != [missing]
    assert means(daemon, as_missing, b'[{"k": "NA"}]') == means(
        daemon, as_missing, b'[{"k": null}]'
    )


@pytest.mark.parametrize("mark", ["***", "*", ".a", ".z", "...."])
def test_a_mark_among_numbers_is_missing(daemon, mark):
    dataset = daemon.upload(table(x=[".10", mark, "1074", mark]))
    assert described(dataset)["x"] == ("number", 2, None)
    assert f'"{mark}"' in messages(dataset, "read_as_missing")[0]


def test_a_limit_of_detection_is_not_to_be_made_missing(daemon):
    limits = ["<0.5", "< 0.2", ">90"]
    error = refusal(daemon, table(lead=limits + [row + 0.5 for row in range(12)]))
    assert (error["code"], error["row"]) == ("not_a_number", 2)
    assert "censored" in error["message"] and "missing" not in error["message"]
    many = daemon.upload(table(lead=[*limits, "<0.1", *(row + 0.5 for row in range(12))]))
    assert "censored" in messages(many, "read_as_words")[0]


# ---- Dates ----


@pytest.mark.parametrize(
    ("cells", "first", "last"),
    [
        ("Jan-20 Feb-20 Dec-21", date(2020, 1, 1), date(2021, 12, 1)),
        ("2010Q1 2010-Q2 Q4/2011", date(2010, 1, 1), date(2011, 10, 1)),
        ("2010M03 2011m12", date(2010, 3, 1), date(2011, 12, 1)),
    ],
)
def test_months_and_quarters_are_dates(daemon, cells, first, last):
    assert span_of(fit_of(daemon, table(d=cells.split()))) == [first, last]


def test_days_with_no_year_are_not_taken_for_years(daemon):
    body = table(d=[f"Jan-{day}" for day in range(10, 20)])
    assert refusal(daemon, body)["code"] == "ambiguous_date"
    assert span_of(fit_of(daemon, body, options={"century": 2000}))[0] == date(2010, 1, 1)


@pytest.mark.parametrize(
    ("first", "last"), [(1941, 1999), (1935, 2004), (1925, 1968), (2025, 2045)]
)
def test_short_years_make_one_span(daemon, first, last):
    fit = fit_of(daemon, table(born=[f"14/04/{year % 100:02}" for year in range(first, last + 1)]))
    assert span_of(fit) == [date(first, 4, 14), date(last, 4, 14)]
    assert "century=" in messages(fit["table"], "century_guessed")[0]
    for year in [first, last]:
        short, full = (f"born\n14/04/{each:02}\n".encode() for each in [year % 100, year])
        assert means(daemon, fit, short) == means(daemon, fit, full)


def test_short_years_that_fill_a_century_are_asked_about(daemon):
    body = table(born=[f"14/04/{year:02}" for year in range(100)])
    assert "century=" in refusal(daemon, body)["message"]
    assert span_of(fit_of(daemon, body, options={"century": 1920})) == [
        date(1920, 4, 14),
        date(2019, 4, 14),
    ]
    assert refusal(daemon, body, century=20)["field"] == "century"


def test_a_short_year_that_may_come_first_is_asked_about(daemon):
    days = [date(2020, 1, 1) + timedelta(9 * step) for step in range(60)]

    def body(form):
        return "d,y\n" + "".join(f"{day:{form}},1\n" for day in days)

    error = daemon.refused(422, "POST", "/v1/datasets", data=body("%y-%m-%d"))
    assert error["code"] == "ambiguous_date" and "date_order=ymd" in error["message"]
    assert not daemon.upload(body("%y-%m-%d").encode(), date_order="ymd")["warnings"]
    assert not daemon.upload(body("%d-%m-%y").encode())["warnings"]


def test_dates_in_another_order_than_the_fits_are_reported(daemon):
    fit = fit_of(daemon, table(d=[f"{day:02}/04/2023" for day in range(1, 30)]))
    body = b"d\n03/04/2023\n04/13/2023\n"
    (message,) = messages(predict(daemon, fit, body), "date_order_changed")
    assert '"03/04/2023"' in message and "date_order=" in message
    assert not messages(predict(daemon, fit, body, date_order="mdy"), "date_order_changed")


# ---- Numbers that are sent to a fit ----


@pytest.mark.parametrize(
    ("fitted", "new", "decimal"),
    [
        (b"x,y\n1.154,1\n0.73,2\n2.5,4\n", b"x;shop\n1,250;a\n", "comma"),
        (b"x;y\n1,154;1\n0,73;2\n2,5;4\n", b"x\n1.250\n", "dot"),
    ],
)
def test_a_fits_decimal_mark_does_not_make_thousands(daemon, fitted, new, decimal):
    fit = fit_of(daemon, fitted)
    error = refusal(daemon, new, fit=fit)
    assert (error["code"], error["row"]) == ("ambiguous_number", 2) and "decimal=" in error[
        "message"
    ]
    assert means(daemon, fit, new, decimal=decimal) == means(daemon, fit, b'{"x": 1.25}')


def test_a_column_of_percentages_stays_one(daemon):
    fit = fit_of(daemon, table(discount=[f"{share}%" for share in range(5, 40)]))
    error = refusal(daemon, b"discount\n20\n", fit=fit)
    assert error["column"] == "discount" and "20%" in error["message"] and "0.2" in error["message"]
    assert "200%" in messages(predict(daemon, fit, b"discount\n2\n"), "percentages")[0]
    fraction = predict(daemon, fit, b'{"discount": 0.2}')
    assert fraction["warnings"] == []
    assert fraction["targets"]["y"]["mean"] == means(daemon, fit, b"discount\n20%\n")


def test_a_dataset_that_is_spelled_otherwise_than_its_fit_is_reported(daemon):
    def dataset(form, sign):
        return table(
            d=[form.format(day) for day in range(13, 20)], x=[f"{x}{sign}" for x in range(7)]
        )

    fit = fit_of(daemon, dataset("{}/04/2023", "%"))
    for body, expected in [
        (dataset("{}/04/2023", "%"), []),
        (dataset("04/{}/2023", ""), ["date_order_changed", "percentages"]),
    ]:
        job = run(
            daemon, {"kind": "predict", "fit": fit["id"], "dataset": daemon.upload(body)["id"]}
        )
        assert codes(job["warnings"]) == expected


def test_columns_beside_a_fits_own_do_not_change_how_it_reads(daemon):
    fit = fit_of(daemon, b"x;y\n1,5;1\n0,25;2\n2,5;4\n")
    body = b"id\tshop\tx\n007\ta\t1,250\n1.10\ta\t1,250\nNA\tb\t2\nTotal\t\t4,500\n"
    answer = predict(daemon, fit, body, keep="id")
    assert answer["kept"] == {"id": ["007", "1.10", "NA", "Total"]}
    total = daemon.post(f"/v1/fits/{fit['id']}/total?by=shop", data=body.partition(b"Total")[0])
    first, second, *_ = answer["targets"]["y"]["mean"]
    assert total["groups"] == ["a", "b"]
    assert total["targets"]["y"]["mean"][0] == pytest.approx(first + second, rel=1e-4)


def test_a_fit_settles_what_one_row_cannot(daemon):
    header = "code;day;x;y\n"
    lines = ["007;03/04/2020;1.234;1\n", "A7;25/04/2020;0,5;2\n", "B2;01/05/2020;2.000,5;3\n"]
    fit = fit_of(daemon, "".join([header, *lines]).encode())
    assert inputs_of(fit)["x"]["center"] == pytest.approx((1234 + 0.5 + 2000.5) / 3)
    means = predict(daemon, fit, "".join([header, *lines]).encode())["targets"]["y"]["mean"]
    for line, mean in zip(lines, means, strict=True):
        alone = predict(daemon, fit, (header + line).encode())
        assert alone["targets"]["y"]["mean"] == [mean] and alone["warnings"] == []
    route = f"/v1/fits/{fit['id']}/predict"
    error = daemon.refused(422, "POST", route, data=(header + "A7;03/04/2020;many;1\n").encode())
    assert (error["code"], error["row"], error["column"]) == ("not_a_number", 2, "x")


def test_a_table_of_one_column_goes_to_a_fit(daemon):
    fit = fit_of(daemon, b"x;y\n1,5;1\n2,25;2\n4;3\n")
    expected = predict(daemon, fit, b'{"columns": {"x": [1.5, null]}}')["targets"]["y"]["mean"]
    assert predict(daemon, fit, b"x\n1,5\n")["targets"]["y"]["mean"] == expected[:1]
    assert predict(daemon, fit, b'x\n1.5\n""\n')["targets"]["y"]["mean"] == expected
