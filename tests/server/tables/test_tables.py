"""Tables as people save them: each reads as the clean file does, or is refused with a remedy."""

import csv
import io
import json
import subprocess
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pytest
from daemon import csv_of
from fitting import codes
from reading import fit_of, inputs_of, messages, predict

NAMES = ["city", "sown", "wet", "price", "rain mm", "y"]


def make_rows(count=24):
    random = np.random.default_rng(0)
    return [
        [
            ["Zürich", "São Paulo", "New York"][row % 3],
            datetime(2021, 1, 1) + timedelta(days=int(random.integers(300))),
            bool(random.integers(2)),
            round(random.uniform(500, 3e6), 2),
            None if row == 7 else round(random.normal(0, 5), 2),
            round(random.normal(), 4),
        ]
        for row in range(count)
    ]


ROWS = make_rows()


def cells(number=str, date="%Y-%m-%d", truths=("false", "true"), missing="", word=str):
    """The header and the rows as lists of strings, in the given spellings."""
    spellings = {
        str: word,
        datetime: lambda day: day.strftime(date),
        bool: truths.__getitem__,
        float: number,
        type(None): lambda _: missing,
    }
    return [NAMES] + [[spellings[type(cell)](cell) for cell in row] for row in ROWS]


def text(rows=None, delimiter=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    written = io.StringIO()
    writer = csv.writer(written, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerows(rows or cells())
    return written.getvalue()


def edited(row, column, cell, rows=None):
    """Row 0 is the header, in line 1."""
    rows = [list(each) for each in rows or cells()]
    rows[row][NAMES.index(column)] = cell
    return rows


def grouped(thousands, decimal):
    return lambda value: f"{value:,}".translate({ord(","): thousands, ord("."): decimal})


def aligned(rows):
    return "".join("".join(cell.rjust(13) for cell in row) + "\n" for row in rows)


def with_index(name):
    header, *rows = cells()
    return [[name, *header]] + [[index, *row] for index, row in enumerate(rows)]


def json_rows():
    rows = [[row[0], f"{row[1]:%Y-%m-%d}", *row[2:]] for row in ROWS]
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


CLEAN = text()
LINES = CLEAN.splitlines(keepends=True)
VARIANTS = {
    "semicolons": text(delimiter=";"),
    "tabs": text(delimiter="\t"),
    "pipes": text(delimiter="|"),
    "aligned spaces": aligned(cells(missing="NA")),
    "single spaces": text(cells(missing="NA"), " "),
    "decimal commas": text(cells(grouped("", ",")), ";"),
    "quoted decimal commas": text(cells(grouped("", ","))),
    "thousands by commas": text(cells(grouped(",", "."))),
    "thousands by dots": text(cells(grouped(".", ",")), ";"),
    "thousands by no-break spaces": text(cells(grouped("\u202f", ",")), "\t"),
    "thousands by apostrophes": text(cells(grouped("'", ".")), ";"),
    "exponents": text(cells("{:.12E}".format)),
    "currency": text(cells(lambda value: f"${value}" if value > 0 else f"(${-value})")),
    "minus signs": text(cells(lambda value: str(value).replace("-", "\u2212"))),
    "trailing minus": text(cells(lambda value: f"{-value}-" if value < 0 else str(value))),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": text(delimiter="\t").encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "mixed line ends": "".join(
        line[:-1] + ["\r", "\n", "\r\n"][i % 3] for i, line in enumerate(LINES)
    ),
    "no last line end": CLEAN[:-1],
    "titles": "Harvest report\nExported on 3 May 2022, by the lab\n\n" + CLEAN,
    "titles from a spreadsheet": "Harvest report,,,,,\n,,,,,\n" + CLEAN,
    "comments": "# units: mm\n# by: lab\n" + CLEAN + "# end\n",
    "Excel's sep line": "sep=;\n" + text(delimiter=";"),
    "empty rows": "\n" + "".join(LINES[:5]) + "\n,,,,,\n  \n" + "".join(LINES[5:]) + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": LINES[0] + "".join(LINES[1:]).replace("\n", ",,\n"),
    "two files joined": "".join(LINES[:9] + LINES[:1] + LINES[9:]),
    "two quoted files joined, each with its byte-order mark": "".join(
        "\ufeff" + text(cells()[:1] + part, quoting=csv.QUOTE_ALL)
        for part in (cells()[1:9], cells()[9:])
    ),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "line break in a level": text(edited(3, "city", "New\nYork")),
    "line break in a name": text(edited(0, "rain mm", "rain\r\nmm")),
    "unnamed index": text(with_index("")),
    "index read back by pandas": text(with_index("Unnamed: 0")),
    "stray spaces": text([[f" {cell}  " for cell in row] for row in cells()]),
    "letter case of a level": text(edited(1, "city", "ZÜRICH", edited(3, "city", "new  york"))),
    "accent as two characters": text(edited(1, "city", unicodedata.normalize("NFD", "Zürich"))),
    "Markdown": "```\n" + text(cells()[:1] + [["---"] * 6] + cells()[1:], "|") + "```\n",
    "JSON rows": json.dumps({"rows": json_rows()}),
    "JSON columns": json.dumps({"columns": {n: [row[n] for row in json_rows()] for n in NAMES}}),
}
VARIANTS |= {
    f"missing as {word}": text(cells(missing=word))
    for word in ["NA", "?", "null", "NULL", "NaN", "n/a", "#N/A", "None", "-", " "]
}
VARIANTS |= {
    f"dates as {form}": text(cells(date=form))
    for form in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%m/%d/%y", "%d-%b-%y", "%d %B %Y"]
    + ["%b %d, %Y", "%A, %B %d, %Y", "%Y-%m-%dT00:00:00Z", "%Y-%m-%d 02:00:00.000+02:00"]
    + ["%m/%d/%Y 12:00 AM", "%Y%m%dT013000+0130", "%a %b %e 00:00:00 UTC %Y", "%d%b%Y:00:00:00"]
}
VARIANTS |= {
    f"truths as {pair}": text(cells(truths=pair)) for pair in [("FALSE", "TRUE"), ("False", "True")]
}


def encoded(body):
    return body.encode() if isinstance(body, str) else body


@pytest.fixture(scope="module")
def clean(daemon):
    return fit_of(daemon, CLEAN.encode())


@pytest.fixture(scope="module")
def clean_answer(daemon, clean):
    return predict(daemon, clean, CLEAN.encode())["targets"]


def test_the_clean_file(clean):
    table = clean["table"]
    assert table["rows"] == len(ROWS) and table["warnings"] == []
    assert [(c["name"], c["type"], c["missing"], c["levels"]) for c in table["columns"]] == [
        ("city", "category", 0, ["New York", "São Paulo", "Zürich"]),
        ("sown", "datetime", 0, None),
        ("wet", "category", 0, [False, True]),
        ("price", "number", 0, None),
        ("rain mm", "number", 1, None),
        ("y", "number", 0, None),
    ]
    seconds = [(row[1] - datetime(1970, 1, 1)).total_seconds() for row in ROWS]
    for name, values in {"sown": seconds, "price": [row[3] for row in ROWS]}.items():
        scaling = inputs_of(clean)[name]
        assert scaling["center"] == pytest.approx(np.mean(values), rel=1e-13)
        assert scaling["scale"] == pytest.approx(np.std(values), rel=1e-13)


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(daemon, clean, clean_answer, name):
    body = encoded(VARIANTS[name])
    fit = fit_of(daemon, body)
    assert fit["table"]["columns"] == clean["table"]["columns"]
    assert fit["encoding"] == clean["encoding"]
    assert predict(daemon, clean, body)["targets"] == clean_answer


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("two files joined", "lines_skipped"),
        ("titles", "lines_skipped"),
        ("Windows-1252", "charset_guessed"),
        ("unnamed index", "column_dropped"),
        ("letter case of a level", "levels_merged"),
        ("missing as None", "read_as_missing"),
    ],
)
def test_a_guess_is_reported(daemon, name, code):
    assert codes(daemon.upload(encoded(VARIANTS[name]))["warnings"]) == [code]


@pytest.mark.parametrize(
    ("column", "stray"), [("1 2 two 4 five 6 7", "two"), ("39.1mm 40.2mm 38mm", "39.1mm")]
)
def test_numbers_that_are_read_as_words_are_reported(daemon, column, stray):
    body = csv_of({"x": column.split(), "y": range(len(column.split()))})
    assert f'"{stray}"' in messages(daemon.upload(body), "read_as_words")[0]
    assert daemon.upload(body, categorical="x")["warnings"] == []


@pytest.mark.parametrize("truths", [("no", "yes"), ("N", "Y"), ("0", "1"), ("F", "T")])
def test_other_truths_give_the_same_inputs(daemon, clean, clean_answer, truths):
    body = text(cells(truths=truths)).encode()
    assert predict(daemon, clean, body)["targets"] == clean_answer
    means = predict(daemon, fit_of(daemon, body), body)["targets"]["y"]["mean"]
    if truths != ("0", "1"):  # a number is scaled by its sd
        assert means == clean_answer["y"]["mean"]


def test_no_header(daemon, clean, clean_answer):
    body = "".join(LINES[1:]).encode()
    unnamed = daemon.upload(body)
    assert unnamed["rows"] == len(ROWS) and codes(unnamed["warnings"]) == ["no_header"]
    assert [column["name"] for column in unnamed["columns"]][:2] == ["column_1", "column_2"]
    named = {"columns": ",".join(NAMES)}
    assert fit_of(daemon, body, options=named)["encoding"] == clean["encoding"]
    assert predict(daemon, clean, body, **named)["targets"] == clean_answer


@pytest.mark.parametrize(
    "body", ["land,2019,2020\nPeru,1.5,2\nChad,4,1\n", "0,1,2\n3,1,2\n7,4,1\n"]
)
def test_numbers_that_count_the_columns_are_a_header(daemon, body):
    names = [column["name"] for column in daemon.upload(body.encode())["columns"]]
    assert names == body.split()[0].split(",")


def test_names_match_in_any_letter_case(daemon, clean, clean_answer):
    body = text([[f" {name.upper()}" for name in NAMES]] + cells()[1:]).encode()
    assert predict(daemon, clean, body)["targets"] == clean_answer
    assert fit_of(daemon, body, "y", features=["Rain  mm"])["features"] == ["RAIN MM"]


def test_a_row_of_totals_is_skipped(daemon, clean):
    body = (CLEAN + "Total,,,1e9,3,4\n").encode()
    fit = fit_of(daemon, body)
    assert fit["encoding"] == clean["encoding"]
    assert "line 26" in messages(fit["table"], "lines_skipped")[0]
    assert daemon.upload(body, categorical="city")["rows"] == len(ROWS) + 1
    answer = predict(daemon, clean, body)
    assert answer["rows"] == len(ROWS) + 1 and "Line 26" in messages(answer, "totals_kept")[0]


# The body; the error's code, line and column; the option that it names, and a value that works.
DOUBTS = [
    ("d,y\n03/04/2020,1\n05/06/2020,2\n", "ambiguous_date", 2, "d", "date_order", "dmy"),
    ("x\ty\n1,234\t1\n2,500\t2\n", "ambiguous_number", 2, "x", "decimal", "comma"),
    ("a,b,a\n1,2,3\n4,5,6\n", "repeated_column", 1, "a", "columns", "a,b,c"),
    ("x,y\n1,2\n\n3,4,5\n6,7\n", "ragged_row", 4, "y", "delimiter", None),
    ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "ragged_row", 3, "z", "delimiter", None),
    ("a   b   c\n1   2   3\n4       6\n7   8   9\n", "ragged_row", 3, "c", "delimiter", None),
    ('k,y\n"a\nb",1\nc,2\nd,3\ne,oops\n', "not_a_number", 6, "y", "missing", "NA,oops"),
    (text(edited(1, "price", "see note")), "not_a_number", 2, "price", "missing", "see note"),
    (text(edited(24, "y", "#DIV/0!")), "not_a_number", 25, "y", "missing", "#DIV/0!"),
    ("x,y\n1.5,1\nn.d.,2\n2.5,3\nn.d.,4\n3.1,5\n", "not_a_number", 3, "x", "categorical", "x"),
    (text(edited(4, "sown", "soon")), "not_a_date", 5, "sown", "missing", "soon"),
    (text(edited(4, "sown", "2021-02-30")), "not_a_date", 5, "sown", "missing", "2021-02-30"),
    ("x,y\n1,2\n-inf,3\n", "infinite_value", 3, "x", "missing", "-inf"),
    ("x,y\n1,2\n2,Infinity\n", "infinite_value", 3, "y", "missing", "Infinity"),
    ("x,y\n1,2\n1e999,3\n", "infinite_value", 3, "x", "missing", "1e999"),
    ('{"columns": {"x": [1, Infinity]}}', "infinite_value", 2, "x", "missing", "inf"),
]


@pytest.mark.parametrize(
    ("body", "code", "line", "column", "option", "value"), DOUBTS, ids=range(len(DOUBTS))
)
def test_a_doubt_names_its_place_and_its_remedy(daemon, body, code, line, column, option, value):
    error = daemon.refused(422, "POST", "/v1/datasets", data=body.encode())
    assert (error["code"], error["row"], error["column"]) == (code, line, column)
    assert f"{option}=" in error["message"] and f'"{column}"' in error["message"]
    if value:
        daemon.upload(body.encode(), **{option: value})


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        ("03/04/2020", {"date_order": "dmy"}, 1585872000),
        ("03/04/2020", {"date_order": "mdy"}, 1583280000),
        ("20200403", {"datetime": "x"}, 1585872000),
        ("43924", {"datetime": "x"}, 1585872000),
        ("1585872000000", {"datetime": "x"}, 1585872000),
        ("1,234", {"decimal": "comma"}, 1.234),
        ("1,234", {"decimal": "dot"}, 1234),
        ("1.234", {"decimal": "comma"}, 1234),
        ("12%", {}, 0.12),
    ],
)
def test_an_option_gives_the_value(daemon, cell, options, value):
    body = f"x\ty\n{cell}\t1\n{cell}\t2\n".encode()
    assert inputs_of(fit_of(daemon, body, options=options, features=["x"]))["x"]["center"] == value


@pytest.mark.parametrize(
    ("body", "value", "other"),
    [(b'x,y\n"1,234",1\n', 1234, "comma"), (b"x;y\n1,234;1\n", 1.234, "dot")],
)
def test_a_decimal_mark_that_only_the_delimiter_suggests_is_reported(daemon, body, value, other):
    fit = fit_of(daemon, body)
    assert inputs_of(fit)["x"]["center"] == value
    assert f"decimal={other}" in messages(fit["table"], "decimal_guessed")[0]


def test_each_column_may_have_its_own_decimal_mark(daemon):
    inputs = inputs_of(fit_of(daemon, b"a;b;y\n1.000;1,000;1\n0,5;0.25;2\n"))
    assert [inputs["a"]["center"], inputs["b"]["center"]] == [500.25, 500.125]


def test_options_override_what_is_detected(daemon):
    def column(body, **options):
        first = daemon.upload(body, **options)["columns"][0]
        return first["name"], first["type"], first["missing"], first["levels"]

    assert column(b"x,y\n10,1\n9,2\n", categorical="x") == ("x", "category", 0, [9, 10])
    assert column(b"x,y\na,1\nb,2\n3,3\n", numeric="x") == ("x", "number", 2, None)
    assert column(b"x,y\nNA,1\nZA,2\n,3\n", missing="") == ("x", "category", 1, ["NA", "ZA"])
    assert column(b"x,y\n-999.0,1\n2,2\n", missing="-999") == ("x", "number", 1, None)
    assert column(b"x,y\nAa,1\nAA,2\n", letter_case="keep")[3] == ["AA", "Aa"]
    assert column(b"x,y\nNone,1\nmild,2\n")[3] == ["None", "mild"]
    assert column(b"2019,2020\n1,2\n", header="true")[0] == "2019"
    assert column(b"a,b\nx,y\n1,2\n", header=2)[0] == "x"
    assert column(b"x~y\n1~2\n", delimiter="~")[0] == "x"
    for option, value in {"decimal": "x", "numeric": "z", "delimiter": "ab", "header": 9}.items():
        error = daemon.refused(422, "POST", f"/v1/datasets?{option}={value}", data=b"x,y\n1,2\n")
        assert error["field"] == option


@pytest.mark.parametrize("body", [b"table.csv", b"@table.csv"])
def test_a_files_name_is_not_its_contents(daemon, body):
    assert "@table.csv" in daemon.refused(400, "POST", "/v1/datasets", data=body)["message"]


def test_curl_d_is_recognised(daemon, clean, tmp_path):
    (tmp_path / "table.csv").write_text(CLEAN)
    for route in ["/v1/datasets", f"/v1/fits/{clean['id']}/predict"]:
        command = ["curl", "-sS", "--noproxy", "*", "-d", "@table.csv", daemon.url + route]
        error = json.loads(subprocess.check_output(command, cwd=tmp_path))["error"]
        assert error["code"] == "no_line_breaks" and "--data-binary" in error["message"]


@pytest.mark.parametrize(
    "stamp",
    [
        lambda step: f"{1_700_000_000 + step / 1000:.3f}",
        lambda step: 1_700_000_000_000_000 + step,
        lambda step: f"2023-11-14T22:13:20.{step:03}Z",
    ],
    ids=["seconds", "microseconds", "ISO"],
)
def test_timestamps_keep_their_precision(daemon, stamp):
    """A float32 tells none of them apart. The inputs show in a linear model's predictions."""
    stamps = {"x": [stamp(step) for step in range(50)], "y": range(50)}
    means = [
        predict(daemon, fit_of(daemon, table), csv_of(table))["targets"]["y"]["mean"]
        for table in [stamps, stamps | {"x": range(50)}]
    ]
    # A double holds today's time to 0.24 microseconds.
    np.testing.assert_allclose(*means, rtol=0, atol=1e-3 * abs(means[1][1] - means[1][0]))


@pytest.mark.parametrize(
    "name",
    [
        "thousands by dots",
        "dates as %d/%m/%Y",
        "dates as %m/%d/%Y",
        "missing as None",
        "aligned spaces",
    ],
)
def test_one_row_reads_as_it_does_among_many(daemon, name):
    body = VARIANTS[name]
    fit = fit_of(daemon, body.encode())
    means = predict(daemon, fit, body.encode())["targets"]["y"]["mean"]
    header, *lines = body.splitlines(keepends=True)
    for line, mean in zip(lines, means, strict=True):
        assert predict(daemon, fit, (header + line).encode())["targets"]["y"]["mean"] == [mean]


def test_columns_that_a_fit_does_not_use_cause_no_error(daemon, clean, clean_answer):
    extras = [["when", "z", "z"]] + [["03/04/2020", "inf", "oops"]] * len(ROWS)
    body = text([row + extra for row, extra in zip(cells(), extras, strict=True)])
    assert predict(daemon, clean, body.encode())["targets"] == clean_answer


def test_text_stays_text(daemon):
    words = sorted(
        ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", '<b>"a",\\\x01</b>', "%s%n 😀"]
    )
    name = '=HYPERLINK("x")'
    rows = [["x", name]] + [[row, word] for row, word in enumerate(words * 2)]
    fit = fit_of(daemon, text(rows).encode(), name, draws=40)
    assert fit["table"]["columns"][1]["levels"] == words
    assert predict(daemon, fit, b"x\n1\n")["targets"][name]["classes"] == words
    reply = daemon.request(
        "POST",
        f"/v1/fits/{fit['id']}/predict?samples=200",
        data=b"x\n1\n",
        headers={"Accept": "text/csv"},
    )
    header, row = csv.reader(io.StringIO(reply.content.decode()))
    assert {cell.removeprefix("'") for cell in row} >= set(words)
    assert not [cell for cell in header + row if cell.startswith(("=", "+", "-", "@"))]
