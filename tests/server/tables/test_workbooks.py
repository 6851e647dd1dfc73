"""A workbook is read as its sheet shows it."""

import io
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
import xlsxwriter
from fitting import codes
from reading import described, fit_of, messages, refusal, zipped


def workbook(fill, **options):
    """The workbook that `fill(book)` writes."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, options) as book:
        fill(book)
    return file.getvalue()


def write_rows(sheet, rows, top=0, left=0):
    for offset, row in enumerate(rows):
        sheet.write_row(top + offset, left, row)


@pytest.mark.parametrize("from_1904", [False, True])
@pytest.mark.parametrize(
    ("shown", "cells", "text"),
    [
        (14, [date(2020, 3, 4), date(2021, 5, 6)], "2020-03-04 2021-05-06"),
        (
            'd" of "mmm yy hh:mm',
            [datetime(1950, 1, 2, 3, 4, 5), date(2040, 1, 1)],
            "1950-01-02T03:04:05 2040-01-01",
        ),
        ("hh:mm", [time(8, 30), time(23)], "08:30 23:00"),
        ("[h]:mm", [timedelta(hours=30), timedelta(minutes=1)], "108000 60"),
        ("0.0%", [0.125, 0.07], "12.5% 7%"),
        ("00000", [501, 60601], "00501 60601"),
        ('[Red]#,##0.00 "days"', [1.234, 5000], "1.2340 5000"),
        ("General", [True, False], "true false"),
    ],
)
def test_a_cell_is_what_its_format_shows(daemon, from_1904, shown, cells, text):
    def fill(book):
        sheet = book.add_worksheet()
        write_rows(sheet, [["x", "y"], [None, 1], [None, 2]])
        sheet.write_column(1, 0, cells, book.add_format({"num_format": shown}))

    expected = fit_of(daemon, "x,y\n{},1\n{},2\n".format(*text.split()).encode())
    assert fit_of(daemon, workbook(fill, date_1904=from_1904))["encoding"] == expected["encoding"]


@pytest.mark.parametrize("inline_strings", [False, True])
def test_the_table_is_found_anywhere_in_its_sheet(daemon, inline_strings):
    def fill(book):
        sheet = book.add_worksheet()
        sheet.write("B2", "Harvest, by plot")
        write_rows(sheet, [['the "plot"', "rain\nfall", "y"], ["a, b", 1, 2], ["c", None, 3]], 3, 2)
        sheet.write_rich_string("C7", "d ", book.add_format({"bold": True}), "e")
        write_rows(sheet, [[4, "oops"]], 6, 3)
        write_rows(sheet, [["Total", 5, 5]], 7, 2)

    body = workbook(fill, constant_memory=inline_strings)
    assert refusal(daemon, body)["row"] == 7
    dataset = daemon.upload(body, missing="oops")
    assert described(dataset) == {
        'the "plot"': ("category", 0, ["a, b", "c", "d e"]),
        "rain fall": ("number", 1, None),
        "y": ("number", 1, None),
    }


def test_a_sheet_is_chosen_by_name_or_number_or_else_with_a_warning(daemon):
    def fill(book):
        write_rows(book.add_worksheet("Cover"), [["A report"], ["by the lab"]])
        for name in ["Old", "Spring", "Höst"]:
            write_rows(book.add_worksheet(name), [[name, "y"], [1, 2]])
        book.get_worksheet_by_name("Old").hide()

    body = workbook(fill)
    guessed = daemon.upload(body)
    assert "Spring" in described(guessed) and "sheet=" in messages(guessed, "sheet_guessed")[0]
    for sheet, name in [("HÖST", "Höst"), (2, "Old")]:
        chosen = daemon.upload(body, sheet=sheet)
        assert name in described(chosen) and chosen["warnings"] == []
    error = refusal(daemon, body, sheet="Winter")
    assert error["field"] == "sheet" and '"Spring"' in error["message"]


def with_formulas(*values):
    def fill(book):
        sheet = book.add_worksheet()
        write_rows(sheet, [["y", "x"], [1], [2], [3]])
        for row, value in enumerate(values, 1):
            sheet.write_formula(row, 1, f"=A{row + 1}*1.5", None, value)

    return workbook(fill)


def test_a_formula_gives_its_stored_value(daemon):
    fit = fit_of(daemon, with_formulas(1.5, 3, "#N/A"))
    assert fit["encoding"] == fit_of(daemon, b"y,x\n1,1.5\n2,3\n3,\n")["encoding"]
    assert '"#DIV/0!"' in refusal(daemon, with_formulas(1.5, 3, "#DIV/0!"))["message"]


def test_formulas_that_were_never_calculated_are_reported(daemon):
    assert codes(daemon.upload(with_formulas(0, 0, 0))["warnings"]) == ["formulas_uncalculated"]
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["y", "x"], [1, 4], [2, "=A3*2"]]:
        book.active.append(row)
    book.save(file)
    assert "cell B3" in messages(daemon.upload(file.getvalue()), "read_as_missing")[0]


def test_cells_that_are_merged_across_rows_are_reported(daemon):
    def fill(book):
        sheet = book.add_worksheet()
        write_rows(sheet, [["site", "y"], [None, 1], [None, 2], ["south", 3]])
        sheet.merge_range("A2:A3", "north")

    assert "A2:A3" in messages(daemon.upload(workbook(fill)), "cells_merged")[0]


@pytest.mark.parametrize(
    ("sheet", "status", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><a/>', 400, "document type"),
        ("<a>" * 100, 400, "nested"),
        ('<a><row r="2"><c><v>1</v></c></row><row r="1"><c><v>1</v></c></row></a>', 400, "order"),
        ('<a><row><c t="s"><v>7</v></c></row></a>', 400, "string"),
        ('<a><row><c r="XFD1"><v>1</v></c></row></a>', 413, "columns"),
    ],
)
def test_a_damaged_workbook_is_refused(daemon, sheet, status, cause):
    parts = {
        "xl/workbook.xml": '<w><sheet name="a" r:id="1"/></w>',
        "xl/_rels/workbook.xml.rels": '<r><Relationship Id="1" Target="/a.xml"/></r>',
        "a.xml": sheet,
    }
    assert cause in refusal(daemon, zipped(parts), status)["message"]
