"""A private `bnnd serve` on loopback, which any number of threads may call."""

from __future__ import annotations

import http.client
import io
import json
import secrets
import struct
import subprocess
import tempfile
import zipfile
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .step import BNND, Failed, Json


@dataclass
class Daemon:
    port: int
    token: str

    def send(self, method: str, path: str, body: bytes | None = None) -> bytes:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"})
            reply = connection.getresponse()
            content = reply.read()
        if reply.status >= 300:
            raise Failed(f"{method} {path}: {json.loads(content)['error']['message']}")
        return content

    def get(self, path: str) -> Json:
        found: Json = json.loads(self.send("GET", path))
        return found

    def post(self, path: str, body: bytes | Json) -> Json:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        made: Json = json.loads(self.send("POST", path, content))
        return made

    def fit(self, table: bytes, fields: Json) -> Json:
        """Returns the finished job. The target is `y`, and validation is off."""
        dataset = self.post("/v1/datasets", table)["id"]
        request = {"dataset": dataset, "target": "y", "validate": False, "seed": 1} | fields
        return self.post("/v1/jobs?wait=true", request)

    def draws(self, job: Json) -> dict[str, array[float]]:
        """Each parameter's draws, flattened from [chain, draw, ...]."""
        archive = zipfile.ZipFile(io.BytesIO(self.send("GET", f"/v1/fits/{job['fit']}/draws")))
        return {
            name.removeprefix("posterior/").removesuffix(".npy"): floats_of(archive.read(name))
            for name in archive.namelist()
            if name.startswith("posterior/")
        }


def floats_of(npy: bytes) -> array[float]:
    """The values of a float32 array in version 1 of NumPy's format."""
    start = 10 + struct.unpack_from("<H", npy, 8)[0]
    if b"'<f4'" not in npy[:start]:
        raise Failed(f"The draws are not float32: {npy[:start]!r}")
    return array("f", npy[start:])


@contextmanager
def serve(device: str) -> Iterator[Daemon]:
    """The daemon writes to the step's log, and stops when its standard input is closed.

    It has a token, since a rented GPU's sandbox may not say who owns a connection."""
    with tempfile.TemporaryDirectory() as folder:
        token, token_file = secrets.token_hex(32), Path(folder, "token")
        token_file.write_text(token)
        command = [BNND, "serve", "--host=127.0.0.1", "--port=0", "--stop-on-eof"]
        command += [f"--device={device}", f"--data-dir={folder}/data", "--idle-seconds=3600"]
        command += [f"--token-file={token_file}"]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, text=True, stdin=pipe, stdout=pipe) as process:
            assert process.stdout
            port = process.stdout.readline().rpartition(":")[2]
            if not port:
                raise Failed(f"bnnd serve did not start on {device}. This step's log says why.")

            yield Daemon(int(port), token)
            process.communicate()

    if process.returncode != 0:
        raise Failed(f"bnnd serve ended with status {process.returncode}.")
