"""What every route has in common: the form of errors, bodies, limits, connections and the log."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse

import pytest
from daemon import PATIENCE


def connect(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port), PATIENCE)


def read_reply(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return reply, json.loads(reply.read())


def head(line, *headers):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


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


def test_front_page_is_plain_text(daemon):
    reply = daemon.request("GET", "/")
    assert reply.headers["Content-Type"].startswith("text/plain")
    assert re.search(r"^cpu +\d+", reply.text, re.MULTILINE)


def test_unknown_route_suggests_the_nearest(daemon):
    assert "/v1/datasets?" in daemon.refused(404, "GET", "/v1/dataset")["message"]


def test_wrong_method_names_the_right_ones(daemon):
    daemon.refused(405, "PUT", "/v1/models/x")
    allowed = daemon.request("PUT", "/v1/models/x").headers["Allow"]
    assert set(allowed.split(", ")) == {"GET", "HEAD", "PATCH", "DELETE"}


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
        (413, b'{"hidden": [' + b"1," * 1_000_000 + b"1]}"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_json(daemon, status, body):
    daemon.refused(status, "POST", "/v1/models", data=body)


def test_brackets_in_strings_are_not_nesting(daemon):
    name = '\\"' + "[" * 100
    assert daemon.post("/v1/models", {"name": name})["name"] == name


def test_a_form_is_told_what_to_send(daemon):
    error = daemon.refused(400, "POST", "/v1/datasets", files={"file": b"x\n1\n"})
    assert "--data-binary" in error["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_still_hears_why(daemon, chunked):
    limit = daemon.get("/v1/limits")["max_json_bytes"]
    pieces = [b" " * (limit // 4)] * 5
    body = iter(pieces) if chunked else b"".join(pieces)
    assert str(limit) in daemon.refused(413, "POST", "/v1/models", data=body)["message"]


@pytest.mark.parametrize(
    ("route", "headers"),
    [
        ("/v1/models", ["Content-Length: 100000000", "Expect: 100-continue"]),
        ("/v1/datasets", ["Content-Length: 1000000000000"]),
    ],
)
def test_a_huge_body_is_refused_before_it_is_sent(daemon, route, headers):
    with connect(daemon) as connection:
        connection.sendall(head(f"POST {route}", *headers))
        reply, body = read_reply(connection)
    assert (reply.status, body["error"]["code"]) == (413, "too_large")


def test_long_headers(daemon):
    limit = daemon.get("/v1/limits")["max_header_bytes"]
    daemon.refused(431, "GET", "/v1/health", headers={"X-Filler": "x" * limit})


def test_a_connection_outlives_errors_and_takes_requests_in_a_row(daemon):
    with connect(daemon) as connection:
        connection.sendall(head("POST /nowhere", "Content-Length: 2") + b"{}")
        assert read_reply(connection)[0].status == 404
        connection.sendall(head("GET /v1/health"))
        assert read_reply(connection)[1]["status"] == "ok"


def test_half_a_body_stores_nothing(start_daemon):
    daemon = start_daemon()
    with connect(daemon) as connection:
        connection.sendall(head("POST /v1/datasets", "Content-Length: 100") + b"x,y\n1,2\n")
    daemon.restart()
    assert daemon.get("/v1/datasets")["items"] == []


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except TimeoutError:
        return False
    except ConnectionError:
        return True


def test_clients_that_drip_bytes_are_dropped(start_daemon):
    daemon = start_daemon("--idle-seconds", 1)

    def is_dropped(start):
        with connect(daemon) as connection:
            connection.settimeout(0.1)
            connection.sendall(start)
            for _ in range(300):
                if is_closed(connection):
                    return True
                connection.sendall(b"x")
            return False

    starts = [b"GET /v1/health HTTP/1.1\r\nX: ", head("POST /v1/datasets", "Content-Length: 999")]
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(is_dropped, starts))


def test_one_connection_too_many_is_told_to_retry(start_daemon):
    daemon = start_daemon()
    limit = daemon.get("/v1/limits")["max_connections"]
    with ExitStack() as stack:
        for _ in range(limit):
            last = stack.enter_context(connect(daemon))
        last.sendall(head("GET /v1/models"))
        reply, body = read_reply(last)
        assert (reply.status, body["error"]["code"]) == (429, "too_many_connections")
        assert reply.getheader("Retry-After")
        daemon.get("/v1/health")


def test_each_request_is_one_line_of_the_log(start_daemon):
    daemon = start_daemon()
    daemon.post("/v1/models", data=b"{}")
    daemon.refused(404, "GET", "/v1/models/a%0A%22%1B%FF")
    daemon.stop()
    made, lost = daemon.events("request")
    assert [made[key] for key in ("method", "status", "body_bytes")] == ["POST", 201, 2]
    assert (lost["path"], lost["code"]) == ('/v1/models/a\n"\x1b\ufffd', "not_found")
    assert all(json.loads(line)["time"].endswith("Z") for line in daemon.log.splitlines())


# ---- Access ----


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8750", "[::1]:8750"])
def test_local_names_are_served(daemon, host):
    daemon.get("/v1/models", headers={"Host": host, "Origin": f"http://{host}"})


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "pages.example"},
        {"Host": "localhost.pages.example", "Origin": "http://localhost.pages.example"},
        {"Host": "127.0.0.1.pages.example"},
        {"Origin": "https://pages.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_a_web_page_cannot_drive_the_daemon(daemon, headers):
    daemon.refused(403, "POST", "/v1/models", json={"name": "planted"}, headers=headers)
    daemon.refused(404, "GET", "/v1/models/planted")


def test_token(start_daemon, tmp_path):
    (tmp_path / "token").write_text("s3cret-word\n")
    daemon = start_daemon("--token-file", tmp_path / "token")
    for wrong in [None, "Bearer", "Bearer s3cret", "Bearer s3cret-words", "Basic s3cret-word"]:
        for path in ["/v1/models", "/", "/nowhere"]:
            daemon.refused(401, "GET", path, headers={"Authorization": wrong})
    assert daemon.request("POST", "/v1/models").status_code == 401
    assert daemon.request("GET", "/").headers["WWW-Authenticate"] == "Bearer"
    daemon.get("/v1/health")

    right = {"Authorization": "bearer s3cret-word"}
    assert daemon.get("/v1/models", headers=right | {"Host": "fits.example"})["items"] == []
    daemon.refused(403, "GET", "/v1/models", headers=right | {"Origin": "http://pages.example"})
    daemon.stop()
    assert "s3cret" not in daemon.log
