"""Who may use the daemon: hosts and origins, tokens, and TLS."""

import re
import shutil
import ssl
import subprocess

import pytest
import requests
from daemon import Daemon, contract, csv_of, missing, run_bnnd
from fitting import curve, quick_job, run
from wire import connect

FULL, READ_ONLY = "s3cret-full", "s3cret-read"
BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
OPEN = {"/v1/health", "/v1/openapi.json", "/v2/health/live", "/v2/health/ready"}
OPEN |= {"/dashboard/absent"}
PREDICTING = re.compile(r".*/(predict|total|explain|suggest|evaluate|log_prob|infer|timeline)")


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


def every_route():
    for path, item in contract().document["paths"].items():
        for method in item:
            yield method.upper(), re.sub(r"\{\w+\}", "absent", path)


def token_flags(folder):
    (folder / "full").write_text(f"{FULL}\n")
    (folder / "read").write_text(READ_ONLY)
    return "--token-file", folder / "full", "--read-token-file", folder / "read"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    daemon = Daemon(folder, *token_flags(folder))
    yield daemon
    daemon.stop()
    assert "s3cret" not in daemon.log


# ---- Web pages ----


def test_the_default_address_is_loopback(daemon):
    assert daemon.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:8750", "[::1]:8750"])
def test_local_names_are_served(daemon, host):
    own_page = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    daemon.get("/v1/models", headers=own_page)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "pages.example"},
        {"Host": "localhost.pages.example", "Origin": "http://localhost.pages.example"},
        {"Host": "127.0.0.1.pages.example"},
        {"Origin": "https://pages.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_a_web_page_cannot_drive_the_daemon(daemon, headers):
    daemon.refused(403, "POST", "/v1/models", json={"name": "planted"}, headers=headers)
    daemon.refused(403, "GET", "/v1/models", headers=headers)
    daemon.refused(404, "GET", "/v1/models/planted")


def test_no_preflight_is_granted(daemon):
    asking = {"Origin": "https://pages.example", "Access-Control-Request-Method": "DELETE"}
    reply = daemon.request("OPTIONS", "/v1/models/x", headers=asking)
    assert reply.status_code == 403
    assert not any(name.lower().startswith("access-control") for name in reply.headers)


def test_no_request_names_a_path_on_the_server(daemon, tmp_path):
    table = tmp_path / "table.csv"
    table.write_bytes(csv_of(curve(20)))
    job = quick_job(daemon)
    for field in ["dataset", "model", "from_fit"]:
        for path in [str(table), f"../../{tmp_path.name}/table.csv", "../bnnd.sqlite"]:
            daemon.refused(404, "POST", "/v1/jobs", json=job | {field: path})
    for name in [str(tmp_path / "made"), "../made", ".."]:
        daemon.refused(422, "POST", "/v1/datasets", data=table.read_bytes(), params={"name": name})
    daemon.refused(404, "GET", "/v1/fits/..%2Fbnnd.sqlite/export")
    daemon.refused(404, "DELETE", f"/v1/datasets/{job['dataset']}%2F")
    daemon.upload(table, name="on-no-disk")
    assert not list(daemon.data_dir.rglob("*on-no-disk*"))


# ---- Tokens ----


@pytest.mark.parametrize(
    "wrong", [None, "Bearer", "Bearer s3cret", f"Bearer {FULL}s", f"Basic {FULL}", FULL]
)
def test_a_wrong_token_is_refused(guarded, wrong):
    for path in ["/v1/models", "/nowhere", f"/v1/models?token={FULL}"]:
        guarded.refused(401, "GET", path, headers={"Authorization": wrong})
    assert guarded.request("GET", "/").headers["WWW-Authenticate"] == "Bearer"


def test_an_empty_token_is_not_the_absent_read_only_one(start_daemon, tmp_path):
    daemon = start_daemon(*token_flags(tmp_path)[:2])
    for headers in [{}, {"Authorization": "Bearer"}, bearing(READ_ONLY)]:
        daemon.refused(401, "GET", "/v1/models", headers=headers)


def test_what_each_token_may_do_on_every_route(guarded):
    for method, path in every_route():
        statuses = [
            guarded.request(method, path, headers=headers).status_code
            for headers in [{}, bearing(READ_ONLY), bearing(FULL)]
        ]
        harmless = method == "GET" or PREDICTING.fullmatch(path)
        wanted = [None if path in OPEN else 401, None if harmless else 403, None]
        assert [each if each in (401, 403) else None for each in statuses] == wanted, (method, path)


def test_the_read_only_token_predicts_and_watches(guarded):
    guarded.session.headers.update(bearing(FULL))
    job = run(guarded, quick_job(guarded))
    del guarded.session.headers["Authorization"]
    reader = {"headers": bearing(READ_ONLY)}
    assert (
        guarded.post(f"/v1/fits/{job['fit']}/predict", data=b"x1,x2\n0,0\n", **reader)["rows"] == 1
    )
    assert "succeeded" in guarded.request("GET", f"/v1/jobs/{job['id']}/events", **reader).text
    assert guarded.refused(403, "DELETE", f"/v1/fits/{job['fit']}", **reader)["code"] == "read_only"


def test_with_a_token_any_host_name_serves_but_no_foreign_origin(guarded):
    right = {"Authorization": f"bearer  {FULL}"}
    guarded.get("/v1/models", headers=right | {"Host": "fits.example"})
    guarded.refused(403, "GET", "/v1/models", headers=right | {"Origin": "http://pages.example"})


def test_a_kubernetes_probe_needs_nothing(guarded):
    probe = {"Host": "10.1.2.3:8750", "User-Agent": "kube-probe/1.30", "Connection": "close"}
    assert guarded.get("/v1/health", headers=probe)["status"] == "ok"


def test_a_browser_gets_the_front_page_before_it_has_a_token(guarded, daemon):
    page = guarded.request("GET", "/", headers=BROWSER | {"Sec-Fetch-Site": "cross-site"})
    assert page.status_code == 200 and page.headers["Content-Type"].startswith("text/html")
    assert (
        page.content == daemon.request("GET", "/", headers=BROWSER).content
    )  # so, none of its data
    guarded.refused(401, "GET", "/v1/jobs", headers=BROWSER)


def refusal_to_start(folder, *flags):
    done = run_bnnd("serve", "--port", 0, "--device", "cpu", "--data-dir", folder / "data", *flags)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_a_read_only_token_needs_a_different_full_one(tmp_path):
    *_, flag, path = token_flags(tmp_path)
    assert "--token-file" in refusal_to_start(tmp_path, flag, path)
    assert "another token" in refusal_to_start(tmp_path, flag, path, "--token-file", path)


# ---- TLS ----


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """Two self-signed certificates for 127.0.0.1, a.crt and b.crt, with their keys."""
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    folder = tmp_path_factory.mktemp("pems")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bnnd"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout {0}.key -out {0}.crt"
    for name in "ab":
        subprocess.run(command.format(name).split(), cwd=folder, check=True, capture_output=True)
    return folder


def test_tls(start_daemon, pems, tmp_path):
    flags = "--tls-cert", pems / "a.crt", "--tls-key", pems / "a.key"
    daemon = start_daemon(*flags, *token_flags(tmp_path))
    assert daemon.url.startswith("https://")
    with pytest.raises(requests.exceptions.SSLError):
        daemon.get("/v1/health", verify=str(pems / "b.crt"))
    with pytest.raises(requests.ConnectionError):
        daemon.session.get(daemon.url.replace("https", "http"))

    daemon.session.verify = str(pems / "a.crt")
    daemon.refused(401, "GET", "/v1/jobs")
    daemon.session.headers.update(bearing(FULL) | {"Origin": daemon.url})
    assert daemon.upload(curve(30_000))["rows"] == 30_000
    fit = run(daemon, quick_job(daemon))["fit"]
    exported = daemon.request("GET", f"/v1/fits/{fit}/export").content
    daemon.post("/v1/fits/import", data=exported)
    assert "PRIVATE" not in daemon.log


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
def test_tls_is_of_version_1_2_at_least(start_daemon, pems):
    daemon = start_daemon("--tls-cert", pems / "a.crt", "--tls-key", pems / "a.key")

    def shake_hands(version):
        context = ssl.create_default_context(cafile=pems / "a.crt")
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        with (
            connect(daemon) as plain,
            context.wrap_socket(plain, server_hostname="127.0.0.1") as tls,
        ):
            return tls.version()

    assert shake_hands(ssl.TLSVersion.TLSv1_2) == "TLSv1.2"
    with pytest.raises((ssl.SSLEOFError, ConnectionError)):
        shake_hands(ssl.TLSVersion.TLSv1_1)


@pytest.mark.parametrize(
    ("certificate", "key", "says"),
    [
        ("a.crt", None, "both"),
        ("a.crt", "absent", "No such file"),
        ("a.key", "a.crt", "PEM"),
        ("a.crt", "b.key", "the key of"),
    ],
)
def test_wrong_tls_files(pems, tmp_path, certificate, key, says):
    flags = ["--tls-cert", pems / certificate] + (["--tls-key", pems / key] if key else [])
    assert says in refusal_to_start(tmp_path, *flags)
