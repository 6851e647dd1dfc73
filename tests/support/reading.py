"""Shows what the daemon made of a table, through fits that take no time."""

import io
import os
import sysconfig
import zipfile

from fitting import run

LINEAR = {"hidden": []}
# pip puts DuckDB's program beside Python.
WITH_DUCKDB = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}


def fit_of(daemon, table, target="y", model=LINEAR, options=None, **fields):
    """A fit of a few draws from the prior. Its predictions differ wherever the inputs do."""
    dataset = daemon.upload(table, **(options or {}))
    job = {"dataset": dataset["id"], "target": target, "model": model, "seed": 1}
    job = run(daemon, job | {"method": "prior", "chains": 1, "draws": 4} | fields)
    return daemon.get(f"/v1/fits/{job['fit']}") | {"job": job, "table": dataset}


def inputs_of(fit):
    return {each["name"]: each for each in fit["encoding"]["inputs"]}


def predict(daemon, fit, body, **options):
    return daemon.post(f"/v1/fits/{fit['id']}/predict", data=body, params=options)


def messages(resource, code):
    return [note["message"] for note in resource["warnings"] if note["code"] == code]


def described(dataset):
    """Each column's type, count of missing cells and levels, by its name."""
    return {c["name"]: (c["type"], c["missing"], c["levels"]) for c in dataset["columns"]}


def refusal(daemon, body, status=422, fit=None, **options):
    """The error with which a table is refused, as a dataset or by a fit."""
    route = f"/v1/fits/{fit['id']}/predict" if fit else "/v1/datasets"
    return daemon.refused(status, "POST", route, data=body, params=options)


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()
