"""Runs Schemathesis against a daemon of its own, on loopback. Arguments are passed on to it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from daemon import Daemon
from fitting import quick_job, run


def main():
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder))
        try:
            for name in ["renamed", "spare", "example"]:
                job = quick_job(daemon, name=name, draws=20, validate={"holdout": 0.3})
                run(daemon, job)
                daemon.upload(b"x1,x2,y\n0,1,2\n3,4,5.5\n", name=name)
                daemon.post("/v1/models", {"name": name})
            program = Path(sys.executable).with_name("schemathesis")
            settings = Path(__file__).resolve().with_name("schemathesis.toml")
            command = [program, "--config-file", settings, "run", f"{daemon.url}/v1/openapi.json"]
            return subprocess.run([*command, *sys.argv[1:]], cwd=folder, check=False).returncode
        finally:
            daemon.stop()


if __name__ == "__main__":
    sys.exit(main())
