"""A small file that stands for a huge table is refused, in little memory."""

import gzip
import json
import lzma

import pandas as pd
import pyarrow as pa
import pytest
from daemon import Daemon
from fitting import peak_bytes
from reading import WITH_DUCKDB, fit_of, refusal, zipped

LIMIT = 4_000_000
ROWS = b"1,2\n" * 250_000


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    running = Daemon(tmp_path_factory.mktemp("daemon"), "--max-body-bytes", LIMIT, env=WITH_DUCKDB)
    yield running
    running.stop()


def sparse_rows(rows, columns=2000):
    return [{f"k{row % columns}": 1} for row in range(rows)]


def sparse_arff(rows, columns=2000):
    attributes = "".join(f"@attribute k{column} numeric\n" for column in range(columns))
    return f"@relation r\n{attributes}@data\n".encode() + b"{0 1}\n" * rows


# The first three unpack to 2 GB, and the last three have 100 million cells or more.
HUGE = {
    "gzip": lambda: gzip.compress(ROWS) * 2000,
    "zstd": lambda: pa.compress(ROWS, "zstd", asbytes=True) * 2000,
    "xz": lambda: lzma.compress(ROWS, preset=0) * 2000,
    "zip": lambda: zipped({"a.csv": ROWS * 5}),
    "gzip in gzip": lambda: gzip.compress(gzip.compress(ROWS) * 2000),
    "a workbook's part": lambda: zipped({"xl/workbook.xml": b" " * 2 * LIMIT}),
    "Parquet of many rows": lambda: pd.DataFrame({"x": [0] * 600_000}).to_parquet(),
    "Parquet of long words": lambda: pd.DataFrame({"x": ["a" * 1000] * 9000}).to_parquet(),
    "JSON rows": lambda: json.dumps(sparse_rows(50_000)).encode(),
    "JSON columns": lambda: json.dumps(
        {f"k{c}": {f"{c}{r}": 1 for r in range(5)} for c in range(5000)}
    ).encode(),
    "ARFF": lambda: sparse_arff(50_000),
}


@pytest.mark.parametrize("name", HUGE)
def test_the_limit_holds_for_what_a_file_stands_for(daemon, name):
    body = HUGE[name]()
    assert len(body) < LIMIT
    assert str(LIMIT) in refusal(daemon, body, 413)["message"]
    assert peak_bytes(daemon) < 150e6


def test_the_limit_holds_for_a_content_encoding(daemon):
    for route in ["/v1/datasets", "/v1/jobs"]:
        sent = {"data": HUGE["gzip"](), "headers": {"Content-Encoding": "gzip"}}
        assert "unpacks" in daemon.refused(413, "POST", route, **sent)["message"]


@pytest.mark.parametrize("route", ["predict", "evaluate", "total", "explain"])
def test_the_limit_holds_for_a_table_that_is_sent_to_a_fit(daemon, route):
    fit = fit_of(daemon, b"x,y\n1,2\n3,5\n")
    error = daemon.refused(413, "POST", f"/v1/fits/{fit['id']}/{route}", data=HUGE["zip"]())
    assert str(LIMIT) in error["message"]


def test_what_is_within_the_limit_is_read(daemon):
    assert daemon.upload(gzip.compress(b"x,y\n" + ROWS * 2))["rows"] == 500_000
    dataset = daemon.upload(json.dumps(sparse_rows(600, 300)).encode())
    assert {column["missing"] for column in dataset["columns"]} == {598}


def test_a_file_cannot_be_packed_without_end(daemon):
    body = b"x\n1\n"
    for _ in range(5):
        body = gzip.compress(body)
    assert "too many times" in refusal(daemon, body)["message"]


def test_a_columns_name_has_a_limit(daemon):
    most = daemon.get("/v1/limits")["max_column_name_bytes"]
    assert daemon.upload(b"x" * most + b",y\n1,2\n")["columns"][0]["name"] == "x" * most
    for body in [b"x" * (most + 1) + b",y\n1,2\n", json.dumps([{"x" * (most + 1): 1}]).encode()]:
        assert refusal(daemon, body)["code"] == "name_too_long"
