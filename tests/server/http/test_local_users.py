"""Which users of the machine may use a daemon that has no token."""

import json
import os
import socket
import subprocess
import sys

import pytest
from daemon import BINARY, PATIENCE, environment, missing, run_bnnd
from fitting import eventually
from wire import connect, head, read_reply

# Two users that every Debian has, each with a group of the same name.
ALICE, BOB = "daemon", "bin"


def as_user(user, *command):
    """The command line that runs `command` as another user, who may still open this one's files."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n", "--preserve-env"]
    if sudo and subprocess.run(["sh", "-c", "sudo -n true"], capture_output=True).returncode:
        missing("Acting as another user needs root or sudo")
    files = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return [
        *sudo,
        "setpriv",
        f"--reuid={user}",
        f"--regid={user}",
        "--init-groups",
        *files,
        *command,
    ]


def curl(user, url, *options):
    command = as_user(user, "curl", "-s", "--noproxy", "*", "-w", "%{http_code}", *options, url)
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(output[-3:]), json.loads(output[:-3] or "null")


def test_another_user_can_neither_read_nor_delete(daemon):
    daemon.upload(b"x,y\n1,2\n", name="mine")
    for options in [(), ("-X", "DELETE")]:
        status, reply = curl(ALICE, f"{daemon.url}/v1/datasets/mine", *options)
        assert (status, reply["error"]["code"]) == (403, "forbidden_user")
        assert all(word in reply["error"]["message"] for word in ["--allow-group", "--token-file"])
    assert daemon.get("/v1/datasets/mine")["rows"] == 1
    assert curl(ALICE, f"{daemon.url}/v1/health")[0] == 200


def test_a_socket_that_was_closed_does_not_pass_for_roots(daemon):
    """The kernel gives such a socket the user 0."""
    daemon.upload(b"x,y\n1,2\n", name="kept")
    request = head("DELETE /v1/datasets/kept")
    script = f"""
import socket
for _ in range(20):
    with socket.create_connection(("127.0.0.1", {daemon.port})) as connection:
        connection.sendall({request!r})
"""
    subprocess.run(as_user(ALICE, sys.executable, "-c", script), check=True)
    eventually(lambda: daemon.log.count('"/v1/datasets/kept"') == 20)
    daemon.get("/v1/datasets/kept")


def test_a_client_of_ipv6_sockets_is_recognised(daemon):
    """Java connects so, even to an address of IPv4."""
    if not socket.has_ipv6 or not os.path.exists("/proc/net/tcp6"):
        pytest.skip("This machine has no IPv6")
    with socket.socket(socket.AF_INET6) as connection:
        connection.connect(("::ffff:127.0.0.1", daemon.port))
        connection.sendall(head("GET /v1/fits"))
        assert read_reply(connection)[0].status == 200
    with connect(daemon) as connection:
        connection.sendall(head("GET /v1/fits"))
        connection.shutdown(socket.SHUT_WR)
        assert read_reply(connection)[0].status == 200


def test_a_group_can_be_allowed(start_daemon):
    daemon = start_daemon("--allow-group", ALICE)
    assert curl(ALICE, f"{daemon.url}/v1/fits")[0] == 200
    status, reply = curl(BOB, f"{daemon.url}/v1/fits")
    assert status == 403 and f"usermod -aG {ALICE} {BOB}" in reply["error"]["message"]


def test_a_token_serves_any_user(start_daemon, tmp_path):
    (tmp_path / "token").write_text("secret")
    daemon = start_daemon("--token-file", tmp_path / "token")
    assert curl(BOB, f"{daemon.url}/v1/fits", "-H", "Authorization: Bearer secret")[0] == 200


def test_a_users_daemon_serves_that_user_and_root(tmp_path):
    flags = ["--port=0", "--device=cpu", f"--data-dir={tmp_path}/data", "--stop-on-eof"]
    with subprocess.Popen(
        as_user(ALICE, BINARY, "serve", *flags),
        env=environment({"ASAN_OPTIONS": "detect_leaks=0"}),  # which needs ptrace
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        url = process.stdout.readline().split()[-1]
        statuses = [curl(user, f"{url}/v1/fits")[0] for user in [ALICE, "root", BOB]]
        process.communicate(timeout=PATIENCE)
    assert statuses == [200, 200, 403]


def test_an_unknown_group_is_refused(tmp_path):
    done = run_bnnd("serve", "--port=0", "--data-dir", tmp_path, "--allow-group", "no-such-group")
    assert done.returncode != 0 and "groupadd" in done.stderr
