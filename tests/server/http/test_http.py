"""What every route has in common: routing, options, bodies and the form of errors."""

import re

import pytest
from fitting import eventually
from wire import connect, head, read_reply


def test_health(daemon):
    health = daemon.get("/v1/health")
    assert (health["status"], health["device"]) == ("ok", "cpu")
    assert re.fullmatch(r"\d+\.\d+\.\d+", health["version"])
    assert daemon.request("HEAD", "/v1/health/").status_code == 200


def test_devices_give_a_reason_exactly_where_unavailable(daemon):
    items = daemon.get("/v1/devices")["items"]
    assert {item["id"].split(":")[0] for item in items} == {"cpu", "cuda", "opencl"}
    assert items[0]["id"] == "cpu" and items[0]["memory_bytes"] > 0
    assert all(item["available"] != bool(item["reason"]) for item in items)


def test_unknown_route_suggests_the_nearest(daemon):
    assert "/v1/datasets?" in daemon.refused(404, "GET", "/v1/dataset")["message"]


def test_wrong_method_names_the_right_ones(daemon):
    daemon.refused(405, "PUT", "/v1/models/x")
    allowed = daemon.request("PUT", "/v1/models/x").headers["Allow"]
    assert set(allowed.split(", ")) == {"GET", "HEAD", "PATCH", "DELETE"}
    assert daemon.request("PUT", "/v1/fits/import").headers["Allow"] == "POST"


@pytest.mark.parametrize(
    ("query", "field", "says"),
    [
        ("limt=3", "limt", 'Did you mean "limit"?'),
        ("limit=0", "limit", "from 1 to 1000"),
        ("limit=2.5", "limit", "whole number"),
        ("limit=3x", "limit", "whole number"),
        ("limit", "limit", "whole number"),
        ("limit=1&limit=2", "limit", "twice"),
        ("%ff=1", "\ufffd", "no option"),
    ],
)
def test_wrong_options(daemon, query, field, says):
    error = daemon.refused(422, "GET", f"/v1/models?{query}")
    assert error["field"] == field
    assert says in error["message"]


@pytest.mark.parametrize(("field", "holder"), [("hidden", "model"), ("learning_rate", "options")])
def test_a_field_at_the_wrong_depth_is_told_its_place(daemon, field, holder):
    error = daemon.refused(422, "POST", "/v1/jobs", json={field: 1})
    assert error["field"] == field and f'inside "{holder}"' in error["message"]


def test_a_nul_cannot_shorten_a_name(daemon):
    daemon.post("/v1/models", {"name": "kept"})
    daemon.refused(400, "DELETE", "/v1/models/kept%00other")
    daemon.get("/v1/models/kept")


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain", None])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b" \n"])
def test_json_is_read_whatever_it_is_called(daemon, content_type, start):
    headers = {"Content-Type": content_type}
    model = daemon.post("/v1/models", data=start + b'{"hidden": [3]}', headers=headers)
    assert model["hidden"] == [3]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, b'{"hidden": [3]'),
        (400, b"{hidden: [3]}"),
        (400, b'{"bias": true, "bias": false}'),
        (400, b'{"name": "\xff"}'),
        (400, b'{"name": "a\\u0000b"}'),
        (400, b'{"prior": {"dist": "normal", "scale": NaN}}'),
        (400, b"{} {}"),
        (422, b"[]"),
        (413, b"[" * 100_000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_json(daemon, status, body):
    daemon.refused(status, "POST", "/v1/models", data=body)


@pytest.mark.parametrize(
    ("body", "remedy"),
    [("{}".encode("utf-16"), "UTF-8"), (b'{"a": 1, "a": 1}', "once"), (b"9" * 30, "smaller")],
)
def test_bad_json_is_given_its_own_remedy(daemon, body, remedy):
    assert remedy in daemon.refused(400, "POST", "/v1/models", data=body)["message"]


def test_brackets_in_strings_are_not_nesting(daemon):
    name = '\\"' + "[" * 100
    assert daemon.post("/v1/models", {"name": name})["name"] == name


def test_a_form_is_told_what_to_send(daemon):
    error = daemon.refused(400, "POST", "/v1/datasets", files={"file": b"x\n1\n"})
    assert "--data-binary" in error["message"]


def test_a_connection_outlives_errors_and_takes_requests_in_a_row(daemon):
    with connect(daemon) as connection:
        connection.sendall(head("POST /nowhere", "Content-Length: 2") + b"{}")
        assert read_reply(connection)[0].status == 404
        connection.sendall(head("GET /v1/health"))
        assert read_reply(connection)[1]["status"] == "ok"


POST, CHUNKED = "POST /v1/datasets", "Transfer-Encoding: chunked"
INVALID_HTTP = {
    "no colon": (400, "Name: value", head(POST, "Accept")),
    "a word for a length": (400, "Content-Length", head(POST, "Content-Length: many")),
    "a negative length": (400, "Content-Length", head(POST, "Content-Length: -1")),
    "an endless length": (413, "limit", head(POST, "Content-Length: " + "9" * 30)),
    "two lengths": (400, "in doubt", head(POST, "Content-Length: 1", "Content-Length: 2")),
    "a length and chunks": (400, "in doubt", head(POST, "Content-Length: 1", CHUNKED)),
    "another transfer": (400, "in doubt", head(POST, "Transfer-Encoding: gzip")),
    "an encoding": (400, "unpack", head(POST, "Content-Encoding: br")),
    "a chunk with no size": (400, "hexadecimal", head(POST, CHUNKED) + b"x,y\r\n"),
    "a chunk too long": (400, "hexadecimal", head(POST, CHUNKED) + b"1\r\nx,y\r\n"),
    "an endless chunk": (413, "limit", head(POST, CHUNKED) + b"f" * 30 + b"\r\n"),
    "a long address": (431, "limit", head("GET /" + "x" * 100_000)),
    "a huge header": (431, "limit", head(POST, "Filler: " + "x" * 3_000_000)),
    "many headers": (431, "too many", head(POST, *["A: b"] * 9000)),
    "many options": (431, "too many", head("GET /v1/fits?" + "a&" * 9000)),
}


@pytest.mark.parametrize("case", INVALID_HTTP)
def test_invalid_http_gets_the_one_form_of_error(daemon, case):
    status, says, request = INVALID_HTTP[case]
    with connect(daemon) as connection:
        connection.sendall(request)
        reply, body = read_reply(connection)
    assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
    assert body["error"]["code"] and says in body["error"]["message"]
    eventually(lambda: "bnnd_http_requests_in_flight 1\n" in daemon.request("GET", "/metrics").text)
    assert max(map(len, daemon.log.splitlines())) < 2000


@pytest.mark.parametrize(
    ("line", "opening"),
    [
        (b"hello", b""),
        (b"GET /v1/health", b"HTTP/1.1 400"),
        (b"GET /v1/health HTTP/2.0", b"HTTP/1.1 505"),
    ],
)
def test_a_first_line_that_is_not_http_is_left_to_the_library(daemon, line, opening):
    with connect(daemon) as connection:
        connection.sendall(line + b"\r\n\r\n")
        assert connection.makefile("rb").read(12) == opening
    daemon.get("/v1/health")


def test_half_a_body_stores_nothing(start_daemon):
    daemon = start_daemon()
    with connect(daemon) as connection:
        connection.sendall(head("POST /v1/datasets", "Content-Length: 100") + b"x,y\n1,2\n")
    daemon.restart()
    assert daemon.get("/v1/datasets")["items"] == []
