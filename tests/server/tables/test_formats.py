"""One table in every format gives the same dataset and the same draws."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import tarfile
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from daemon import Daemon, run_bnnd
from fitting import codes, draws_of, same_bits
from reading import WITH_DUCKDB, described, fit_of, messages, predict, refusal, zipped

TOWNS = ["Bern", "New York", "Zürich"]


def make_frame(rows=24):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "town": [TOWNS[row % 3] for row in range(rows)],
            "sown": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(random.integers(9000, size=rows), "h"),
            "rain": np.where(np.arange(rows) == 7, np.nan, random.normal(0, 5, rows).round(2)),
            "y": random.normal(size=rows).round(3),
        }
    )


FRAME = make_frame()
CSV = FRAME.to_csv(index=False).encode()
CODED = FRAME.assign(town=FRAME["town"].map(TOWNS.index))
LABELS = {"town": dict(enumerate(TOWNS))}


def saved(write, suffix=""):
    """The bytes of the file that `write(path)` makes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table" + suffix)
        write(str(path))
        return path.read_bytes()


def tarred(path):
    with tarfile.open(path, "w:gz") as archive:
        entry = tarfile.TarInfo("data/table.csv")
        entry.size = len(CSV)
        archive.addfile(entry, io.BytesIO(CSV))


def arff(sparse):
    head = "% made up\n@RELATION r\n@attribute town {Bern, 'New York', Zürich}\n"
    head += "@attribute sown date\n@attribute 'rain' numeric\n@attribute y real\n\n@data\n"
    for town, sown, rain, y in FRAME.itertuples(index=False):
        cells = [f"'{town}'", f'"{sown}"', "?" if np.isnan(rain) else rain, y]
        listed = [f"{place} {cell}" for place, cell in enumerate(cells) if cell != "'Bern'"]
        head += ("{" + ", ".join(listed) + "}" if sparse else ",".join(map(str, cells))) + "\n"
    return head.encode()


def as_json(orient, **options):
    return lambda: FRAME.to_json(orient=orient, date_format="iso", **options).encode()


def workbook(engine):
    return lambda: saved(lambda path: FRAME.to_excel(path, index=False, engine=engine), ".xlsx")


def stata(version):
    return lambda: saved(
        lambda path: CODED.to_stata(path, write_index=False, version=version, value_labels=LABELS)
    )


PACKINGS = {
    "gzip": gzip.compress,
    "zstd": lambda body: pa.compress(body, "zstd", asbytes=True),
    "xz": lzma.compress,
}
FORMATS = {
    **{name: lambda pack=pack: pack(CSV) for name, pack in PACKINGS.items()},
    "bzip2": lambda: bz2.compress(CSV),
    "gzip in two parts": lambda: gzip.compress(CSV[:100]) + gzip.compress(CSV[100:]),
    "zip": lambda: zipped({"données.csv": CSV, "README.txt": "hi", "__MACOSX/._a.csv": "x"}),
    "tar": lambda: saved(tarred),
    **{f"JSON {form}": as_json(form) for form in ["records", "columns", "index", "split", "table"]},
    "JSON Lines": as_json("records", lines=True),
    "JSON lists": lambda: json.dumps(FRAME.to_dict("list"), default=str).encode(),
    "ARFF": lambda: arff(sparse=False),
    "sparse ARFF": lambda: arff(sparse=True),
    "workbook of openpyxl": workbook("openpyxl"),
    "workbook of XlsxWriter": workbook("xlsxwriter"),
    "workbook in a zip": lambda: zipped({"table.xlsx": workbook("openpyxl")()}),
    "Stata 114": stata(114),
    "Stata 118": stata(118),
    "SPSS": lambda: saved(
        lambda path: pyreadstat.write_sav(CODED, path, variable_value_labels=LABELS)
    ),
    "SPSS, compressed": lambda: saved(
        lambda path: pyreadstat.write_sav(FRAME, path, compress=True)
    ),
    "SAS transport": lambda: saved(lambda path: pyreadstat.write_xport(FRAME, path)),
    "Parquet": lambda: FRAME.to_parquet(),
    "Parquet with an index": lambda: FRAME.set_axis(np.arange(24) ** 2).to_parquet(
        compression="zstd"
    ),
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    running = Daemon(tmp_path_factory.mktemp("daemon"), env=WITH_DUCKDB)
    yield running
    running.stop()


def sampled(daemon, body):
    """A short fit that depends on every cell, with its draws."""
    fit = fit_of(daemon, body, method="nuts", warmup=10, draws=4, validate=None)
    return fit, draws_of(daemon, fit["job"])


@pytest.fixture(scope="module")
def clean(daemon):
    return sampled(daemon, CSV)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_reads_as_csv_does(daemon, clean, name):
    body = FORMATS[name]()
    (fit, draws), (clean_fit, clean_draws) = sampled(daemon, body), clean
    assert fit["table"]["columns"] == clean_fit["table"]["columns"]
    assert set(codes(fit["table"]["warnings"])) <= {"column_dropped"}
    assert fit["encoding"] == clean_fit["encoding"] and same_bits(draws, clean_draws)
    assert predict(daemon, fit, body)["targets"] == predict(daemon, fit, CSV)["targets"]


@pytest.mark.parametrize(
    "name", ["xz", "zip", "workbook of openpyxl", "SPSS", "Stata 118", "Parquet"]
)
def test_half_a_file_is_refused(daemon, name):
    body = FORMATS[name]()
    assert refusal(daemon, body[: len(body) // 2], 400)["code"].startswith("malformed_")


@pytest.mark.parametrize("name", ["SPSS", "Stata 114", "SAS transport"])
def test_a_damaged_file_leaves_the_daemon_running(daemon, name):
    random = np.random.default_rng(0)
    for _ in range(8):
        body = np.frombuffer(FORMATS[name](), np.uint8).copy()
        start = random.integers(64, len(body) // 2)
        body[start : start + 200] = ord("A")  # no name or label ends
        reply = daemon.request("POST", "/v1/datasets", data=body.tobytes())
        assert reply.status_code < 500


def test_a_gzip_file_must_match_its_checksum(daemon):
    stored = gzip.compress(CSV, compresslevel=0).replace(b"Bern", b"Born", 1)
    assert refusal(daemon, stored, 400)["code"] == "malformed_archive"


@pytest.mark.parametrize("name", [*PACKINGS, "deflate"])
def test_any_body_may_have_a_content_encoding(daemon, clean, name):
    pack, headers = PACKINGS.get(name, zlib.compress), {"Content-Encoding": name}
    dataset = daemon.post("/v1/datasets", data=pack(CSV), headers=headers)
    assert dataset["columns"] == clean[0]["table"]["columns"]
    model = daemon.post("/v1/models", data=pack(b'{"hidden": [3]}'), headers=headers)
    assert daemon.get(f"/v1/models/{model['id']}") == model
    error = daemon.refused(400, "POST", "/v1/datasets", data=CSV, headers=headers)
    assert error["code"] == "malformed_archive"


def test_the_command_line_reads_them_too(tmp_path):
    (tmp_path / "table.zip").write_bytes(zipped({"a.csv": b"x\n1\n", "b.dta": stata(118)()}))
    arguments = [
        "fit",
        tmp_path / "table.zip",
        "--target",
        "y",
        "--method",
        "prior",
        "-o",
        tmp_path / "fit",
    ]
    assert "sheet=" in run_bnnd(*arguments).stderr
    assert run_bnnd(*arguments, "--sheet", "b.dta").returncode == 0


def test_without_duckdb_the_refusal_says_how_to_get_it(start_daemon):
    message = refusal(start_daemon(env={"PATH": "/nonexistent"}), FRAME.to_parquet())["message"]
    assert "Parquet" in message and "pip install duckdb-cli" in message


def test_duckdb_can_reach_no_other_file(start_daemon, tmp_path):
    """A script passes the daemon's query on, with a file of the test's in place of its input."""
    FRAME.to_parquet(tmp_path / "other")
    real = shutil.which("duckdb", path=WITH_DUCKDB["PATH"])
    script = f"""#!/bin/bash
        given="parquet('/dev/stdin" other="parquet('{tmp_path}/other"
        exec {real} "${{@/"$given"/"$other"}}"
    """
    (tmp_path / "duckdb").write_text(script)
    (tmp_path / "duckdb").chmod(0o755)
    message = refusal(start_daemon(env={"PATH": tmp_path}), FRAME.to_parquet(), 400)["message"]
    assert "Permission" in message


@pytest.mark.parametrize(
    ("body", "name", "remedy"),
    [
        (zipped({"content.xml": "", "META-INF/manifest.xml": ""}), ".ods", ".xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(64), "Excel", "CSV"),
        (gzip.compress(b"X\n\0\0\0\3"), ".rds", "write.csv"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "LFS", "git lfs pull"),
    ],
    ids=["ods", "xls", "rds", "lfs"],
)
def test_another_format_is_named(daemon, body, name, remedy):
    message = refusal(daemon, body)["message"]
    assert name in message and remedy in message


# ---- Character sets ----


def spelled(names, towns):
    return (
        ",".join(names) + "\n" + "".join(f"{towns[row % 2]},{row},{2 * row}\n" for row in range(12))
    )


@pytest.mark.parametrize(
    ("charset", "names", "towns", "is_detected"),
    [
        ("cp1252", ["kaupunki", "x", "y"], ["Hämeenlinna", "Jyväskylä"], True),
        ("cp1252", ["prix €", "°C", "µg"], ["bœuf", "crème"], True),
        ("gbk", ["城市", "面积", "价格"], ["上海", "北京"], True),
        ("euc-kr", ["도시", "면적", "가격"], ["부산", "서울"], True),
        ("shift_jis", ["都市", "面積", "価格"], ["とうきょう", "オオサカ"], True),
        ("shift_jis", ["都市", "面積", "価格"], ["大阪", "東京"], False),
        ("windows-1251", ["город", "площадь", "цена"], ["Омск", "Тверь"], False),
    ],
)
def test_a_character_set_is_detected_or_given(daemon, charset, names, towns, is_detected):
    body, expected = (
        spelled(names, towns).encode(charset),
        daemon.upload(spelled(names, towns).encode()),
    )
    given, guessed = daemon.upload(body, encoding=charset), daemon.upload(body)
    assert (given["columns"], given["warnings"]) == (expected["columns"], [])
    assert "encoding=" in messages(guessed, "charset_guessed")[0]
    assert guessed["columns"] == expected["columns"] or not is_detected


def test_text_that_cannot_be_decoded_is_refused_with_its_line(daemon):
    assert refusal(daemon, b"k,y\na,1\n\xe9,2\n", 400, encoding="utf-8")["row"] == 3
    assert refusal(daemon, b"k,y\nalpha,1\nbe\0ta,2\n", 400)["row"] == 3
    assert refusal(daemon, CSV, encoding="klingon")["field"] == "encoding"


# ---- JSON ----


def test_json_rows_may_be_lists(daemon):
    assert list(described(daemon.upload(b"[[1, 2], [3, 4]]", columns="a,b"))) == ["a", "b"]
    for rows in [b"[[1, 2], [3]]", b"[[1, 2], [3, 4, 5]]"]:
        assert refusal(daemon, rows)["row"] == 2


def test_json_columns_are_paired_by_their_labels(daemon):
    shuffled = b'{"x": {"0": 1, "1": 2, "2": 4}, "y": {"2": 9, "0": 5, "1": 6}}'
    assert same_bits(sampled(daemon, shuffled)[1], sampled(daemon, b"x,y\n1,5\n2,6\n4,9\n")[1])


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (b'// by hand\n{"rows": [\n{"x": 1}]}', 1),
        (b'/* a */ [{"x": 1}]', 1),
        (b'[\n// a\n{"x": 1}]', 2),
    ],
)
def test_a_comment_in_json_is_named(daemon, body, line):
    error = refusal(daemon, body, 400)
    assert (error["code"], error["row"]) == ("malformed_json", line) and "comment" in error[
        "message"
    ]


# ---- Value labels ----


def test_labels_are_levels_only_if_every_value_has_one(daemon):
    frame = pd.DataFrame({"sex": [1.0, 2, 9, 1], "age": [30.0, 99, 41, 52], "y": [1.0, 2, 3, 5]})
    labels = {"sex": {1: "male", 2: "female", 9: "no answer"}, "age": {99: "refused"}}
    options = {"variable_value_labels": labels, "missing_ranges": {"sex": [9]}}
    body = saved(lambda path: pyreadstat.write_sav(frame, path, **options))
    dataset = daemon.upload(body)
    assert described(dataset)["sex"] == ("category", 1, ["female", "male"])
    assert described(dataset)["age"] == ("number", 0, None)
    assert '"refused"' in messages(dataset, "labels_ignored")[0]
    assert described(daemon.upload(body, numeric="sex"))["sex"] == ("number", 1, None)

    of_codes = fit_of(daemon, frame.to_csv(index=False).encode(), options={"categorical": "sex"})
    assert not messages(predict(daemon, of_codes, body), "unseen_level")


@pytest.mark.parametrize("unit", ["td", "tm", "tq"])
def test_stata_counts_days_months_and_quarters(daemon, unit):
    frame = pd.DataFrame({"d": pd.to_datetime(["1958-10-01", "2020-04-01"]), "y": [1.0, 2.0]})
    body = saved(lambda path: frame.to_stata(path, write_index=False, convert_dates={"d": unit}))
    assert fit_of(daemon, body)["encoding"] == fit_of(daemon, frame.to_csv().encode())["encoding"]


# ---- NumPy ----


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "<f2", "<i8", ">i2", "i1"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy(daemon, dtype, order):
    array = np.array([[1, -3], [2, 7], [-8, 4]], dtype, order=order)
    file = io.BytesIO()
    np.save(file, array)
    expected = fit_of(daemon, {"x": [1, 2, -8], "y": [-3, 7, 4]})["encoding"]
    assert fit_of(daemon, file.getvalue(), options={"columns": "x,y"})["encoding"] == expected
    cut = daemon.refused(400, "POST", "/v1/datasets", data=file.getvalue()[:-1])
    assert cut["code"] == "malformed_npy"


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npy_of_tensors_is_flattened_row_by_row(daemon, order):
    array = np.random.default_rng(0).normal(size=(5, 2, 3, 2))
    tensors, flat = io.BytesIO(), io.BytesIO()
    np.save(tensors, np.asarray(array, order=order))
    np.save(flat, array.reshape(5, -1))
    assert daemon.upload(tensors.getvalue())["columns"] == daemon.upload(flat.getvalue())["columns"]
