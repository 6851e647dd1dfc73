"""The table is found among titles, units and totals, and no row vanishes without a word."""

import pytest
from fitting import codes
from reading import described, fit_of, messages, predict, refusal


def lines(make, count=12):
    return "".join(",".join(map(str, make(row))) + "\n" for row in range(count))


PAIRS = lines(lambda row: [1.5 * row, 7 * row])
SAMPLES = lines(lambda row: [f"s{row}", row, 2 * row])
WIDE = lines(lambda row: [f"s{row}", row, 3, 7 * row, 1])
DEPTHS = lines(lambda row: [["north", "south"][row % 2], 3 * row])
LOGGED = lines(lambda row: [f'"2024-01-01 {row:02}:00:00"', row, 20 + row])
WORDS = lines(lambda row: [["red", "blue"][row % 2], ["small", "big", "mid"][row % 3]])
LOGGER = (
    '"TOA5","Shed","Logger","1","OS"\n"TIMESTAMP","RECORD","T"\n"TS","RN","degC"\n"","","Avg"\n'
)

# Twelve rows each: the text, the names of its columns, and what a warning says, if there is one.
LAYOUTS = {
    "titles above years": (
        "Source,An office,,,\n,,,,\nUpdated,2024-01-05,,,\n,,,,\nland,code,2018,2019,2020\n"
        + lines(lambda row: [f"land{row}", f"L{row}", row, 3 * row, 5 * row]),
        "land,code,2018,2019,2020",
        "starts in line 5",
    ),
    "uneven years": ("land,1990,2000,2015,2020\n" + WIDE, "land,1990,2000,2015,2020", None),
    "dates as names": ("land,1/22/20,1/23/20\n" + SAMPLES, "land,1/22/20,1/23/20", None),
    "a comment with a date": ("# A survey\n# 2024-03-11\nk,x,y\n" + SAMPLES, "k,x,y", "line 3"),
    "many comments": ("# a note, and more\n" * 300 + "x,y\n" + PAIRS, "x,y", "line 301"),
    "a commented header": ("# by me\n# x y\n" + PAIRS.replace(",", " "), "x,y", "line 2"),
    "a title with a comma": ("Monthly report, May\nx,y\n" + PAIRS, "x,y", "line 2"),
    "facts": ("Site,Shed\nLat,52.1\nLon,13.4\nHeight,3\nk,x,y\n" + SAMPLES, "k,x,y", "line 5"),
    "facts as wide as the table": ("Site,Shed\nLat,52\n\nk,y\n" + DEPTHS, "k,y", "line 4"),
    "units": ("time,flow\ns,l/min\n" + PAIRS, "time,flow", "line 2, which holds units"),
    "units in brackets": ("k,x,y\n[-],[mm],[mm]\n" + SAMPLES, "k,x,y", "line 2, which"),
    "one unit": ("site,depth\n,m\n" + DEPTHS, "site,depth", "line 2, which"),
    "a logger's header": (LOGGER + LOGGED, "TIMESTAMP,RECORD,T", "line 4, which"),
    "two rows of names": (
        ",before,,after,\nk,low,high,low,high\n" + WIDE,
        "k,before low,before high,after low,after high",
        "2 rows",
    ),
    "years over names": (
        ",2019,,2020,\nk,a,b,a,b\n" + WIDE,
        "k,2019 a,2019 b,2020 a,2020 b",
        "2 rows",
    ),
    "a name over two": ("k,size,\n,low,high\n" + SAMPLES, "k,size low,size high", "2 rows"),
    "words with no header": (WORDS, "column_1,column_2", "Line 1 looks like data"),
    "words under a title": ("A survey\ncolour,size\n" + WORDS, "colour,size", "line 2"),
    "apostrophes with no header": (
        lines(lambda row: [f"'{row % 3}0-{row % 3}9'", f"'{['left', 'right'][row % 2]}'"]),
        "column_1,column_2",
        "Line 1 looks like data",
    ),
    "gaps first and no header": (
        "a,NA\nb,\n" + "".join(DEPTHS.splitlines(keepends=True)[2:]),
        "column_1,column_2",
        "Line 1 looks like data",
    ),
    "statistics": (
        "k,x,y\n" + SAMPLES + "Average,5.5,11\nStd Dev,3.6,7.2\n",
        "k,x,y",
        "2 lines of totals",
    ),
    "a mean alone": ("k,x,y\n" + SAMPLES + "Mean,5.5,11\n", "k,x,y", "line 14"),
    "a total among numbers": ("x,y\n" + PAIRS + "Total,462\n\nSource: a lab\n", "x,y", "line 14"),
    "subtotals": (
        "region,shop,sales\n"
        + "".join(f"{side},a,10\n" * 6 + f"{side},Total,60\n" for side in "NS")
        + "Grand Total,,120\n",
        "region,shop,sales",
        "3 lines of totals",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_table_is_found(daemon, name):
    body, names, warning = LAYOUTS[name]
    dataset = daemon.upload(body.encode())
    assert (dataset["rows"], list(described(dataset))) == (12, names.split(","))
    said = " ".join(note["message"] for note in dataset["warnings"])
    assert warning in said if warning else not said


def test_a_fit_finds_the_table_likewise(daemon):
    fit = fit_of(daemon, ("time,flow\n" + PAIRS).encode(), "flow")
    expected = predict(daemon, fit, ("time,flow\n" + PAIRS).encode())["targets"]
    for header in ["time,flow\ns,l/min\n", "Made by,Ann\ntime,flow\n", "# time,flow\n"]:
        assert predict(daemon, fit, (header + PAIRS).encode())["targets"] == expected
    lone = b'A report\nExported 2024-03-11\n""\ntime\n0\n1.5\n'
    assert predict(daemon, fit, lone)["targets"]["flow"]["mean"] == expected["flow"]["mean"][:2]


@pytest.mark.parametrize("last", ["Average,1", "Max,35"])
def test_a_level_that_sounds_like_a_summary_is_kept(daemon, last):
    dataset = daemon.upload(f"k,y\n{DEPTHS}{last}\n".encode())
    assert (dataset["rows"], dataset["warnings"]) == (13, [])


def test_totals_that_sum_nothing_above_them_are_kept_with_a_warning(daemon):
    body = b"sex,y\nTotal,10\nmale,4\nfemale,6\nTotal,12\nmale,5\nfemale,7\n"
    dataset = daemon.upload(body)
    assert (dataset["rows"], codes(dataset["warnings"])) == (6, ["totals_kept"])
    assert daemon.upload(body, categorical="sex")["warnings"] == []


@pytest.mark.parametrize(
    ("body", "code", "line"),
    [
        ("site,depth\nnorth,0\nnorth,2\nnorth,4\nsite,depth,temp\n" + SAMPLES, "ragged_row", 5),
        ("1,2\n3,4\n" + lines(lambda row: [row, 2, 5]), "ragged_row", 3),
        ("a,b,c\n" + WORDS, "ragged_row", 2),
        ("k,x,y\n" + SAMPLES + "\nid,p,q\n" + SAMPLES * 2, "several_tables", 15),
        ("k,y\na,1\nb,2\nc,oops\n" + DEPTHS, "not_a_number", 4),
        ("k,y\na,oops\n" + DEPTHS, "not_a_number", 2),
        ("k,x,y\nz,n.d.,n.d.\n" + SAMPLES, "not_a_number", 2),
    ],
    ids=range(7),
)
def test_rows_above_a_break_are_not_taken_for_titles(daemon, body, code, line):
    error = refusal(daemon, body.encode())
    assert (error["code"], error["row"]) == (code, line)


@pytest.mark.parametrize(
    "rows", ['",1,2\n",2,4\n', '"big,1,2\nrod,2,4\npipe 12",3,6\n'], ids=["ditto", "stray"]
)
def test_two_quotes_do_not_swallow_the_rows_between(daemon, rows):
    body = f"k,x,y\nnorth,0,0\n{rows}{SAMPLES}".encode()
    error = refusal(daemon, body, 400)
    assert (error["code"], error["row"]) == ("bad_quotes", 3)
    assert "line 3" in messages(daemon.upload(body, delimiter="comma"), "lines_joined")[0]


def test_a_cell_may_hold_lines_and_delimiters(daemon):
    dataset = daemon.upload(b'x,address,y\n1,"1 Main St, Flat 2\nTown, County",5\n2,none,6\n')
    assert (dataset["rows"], dataset["warnings"]) == (2, [])


def test_apostrophes_quote_only_if_they_pair_up(daemon):
    assert described(daemon.upload(b"k,y\n'a, b',1\n'c',2\n"))["k"][2] == ["a, b", "c"]
    assert described(daemon.upload(b"k,y\n'tis,1\nrock,2\n'em,3\n"))["k"][2] == [
        "'em",
        "'tis",
        "rock",
    ]


@pytest.mark.parametrize("cell", ['"b', '"b"s'])
def test_an_open_quote_does_not_swallow_the_rows_below(daemon, cell):
    body = f'k,y\na,1\n{cell},2\n"c",3\nd,4\ne,5\n'
    error = daemon.refused(400, "POST", "/v1/datasets", data=body.encode())
    assert (error["code"], error["row"]) == ("bad_quotes", 3)


@pytest.mark.parametrize("gap", [",", " ", "   ", "\t"])
def test_a_quote_is_text_unless_it_opens_the_cell(daemon, gap):
    rows = [["size", "town", "y"]] + [['5"', '"New  York"', "1"], ["M8", '"a ""b"" c"', "2"]] * 5
    columns = daemon.upload("".join(gap.join(row) + "\n" for row in rows).encode())["columns"]
    assert [set(column["levels"]) for column in columns[:2]] == [
        {'5"', "M8"},
        {"New  York", 'a "b" c'},
    ]


def test_an_empty_line_in_a_lone_column_is_not_skipped_in_silence(daemon):
    (warning,) = daemon.upload(b"x\n100\n\n200\n\n")["warnings"]
    assert "above line 4" in warning["message"]
