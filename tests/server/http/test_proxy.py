"""The daemon behind an nginx that has its default settings."""

import os
import shutil
import socket
import subprocess

import bnnd
import pandas as pd
import pytest
import requests
from daemon import missing
from fitting import curve, endless_job, eventually, submit

CONFIGURATION = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/log;
events {{}}
http {{
    access_log off;
    {temporary}
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {url}; }} }}
}}
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def proxy(daemon, tmp_path_factory):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        missing("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    folder = tmp_path_factory.mktemp("nginx")
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    text = CONFIGURATION.format(folder=folder, temporary=temporary, port=port, url=daemon.url)
    (folder / "conf").write_text(text)
    with subprocess.Popen([program, "-e", folder / "log", "-c", folder / "conf"]) as nginx:
        eventually(lambda: nginx.poll() is not None or is_listening(port))
        yield f"http://127.0.0.1:{port}"
        nginx.terminate()


def test_an_idle_jobs_first_event_is_not_held_back(daemon, proxy):
    """With buffering it would come only once further events had filled nginx's buffer."""
    route = f"/v1/jobs/{submit(daemon, endless_job(daemon, warmup=10**9))['id']}"
    with requests.get(f"{proxy}{route}/events", stream=True, timeout=60) as reply:
        first = next(reply.iter_content(None))
    daemon.post(f"{route}/cancel")
    assert first.startswith(b"data: ") and first.endswith(b"\n\n")


def test_the_python_client_waits_for_a_job(proxy):
    table = pd.DataFrame(curve(60))
    fit = bnnd.connect(proxy).fit(table, "y", model={"hidden": []}, method="nuts", progress=False)
    assert len(fit.predict(table)) == 60
