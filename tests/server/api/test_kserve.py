"""The Open Inference Protocol under /v2, through NVIDIA's client, against the routes of /v1."""

import json

import numpy as np
import pytest
from fitting import run
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

NEW = {"x": np.array([-3.0, 0.0, 2.0, 100.0]), "soil": np.array(["löss", "clay", "clay", "löss"])}
QUICK = {"model": {"hidden": []}, "method": "nuts", "chains": 2, "warmup": 100, "draws": 100}


@pytest.fixture(scope="module")
def client(daemon):
    generator = np.random.default_rng(0)
    x, z, noise = 2 * generator.normal(size=(3, 150))
    soil = generator.choice(["clay", "löss"], 150)
    y = x - 2 * z + (soil == "clay") + 0.2 * noise
    grade = np.digitize(x + noise, [-1, 1])
    table = {"x": x, "z": z, "soil": soil, "y": y, "number": 10 * grade + 5, "truth": grade > 0}
    table["word"] = np.array(["low", "mid", "top"])[grade]
    job = QUICK | {"dataset": daemon.upload(table, categorical="number")["id"]}
    run(daemon, job | {"name": "plane", "target": "y", "features": ["x", "z"]})
    job |= {"features": ["x", "soil"], "validate": {"holdout": 0.3}}
    for target in ["y", "word", "number", "truth"]:
        run(daemon, job | {"name": target, "target": target})
    with triton.InferenceServerClient(f"127.0.0.1:{daemon.port}") as connected:
        yield connected


def tensor(name, array, binary=True):
    if array.dtype.kind == "U":
        array = np.char.encode(array).astype(object)
    made = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def tensors(columns, binary=True):
    return [tensor(name, array, binary) for name, array in columns.items()]


def predicted(daemon, fit, columns, **options):
    table = {"columns": {name: array.tolist() for name, array in columns.items()}}
    return daemon.post(f"/v1/fits/{fit}/predict", table, params=options)


def as_list(result, name):
    return [v.decode() if isinstance(v, bytes) else v for v in result.as_numpy(name).tolist()]


def test_health_and_metadata(daemon, client):
    assert client.is_server_live() and client.is_server_ready()
    assert daemon.get("/v2/health/live") == {"live": True}
    assert client.get_server_metadata() == daemon.get("/v2")
    assert client.is_model_ready("word") and not client.is_model_ready("absent")
    assert daemon.get("/v2/models/word/ready") == {"name": "word", "ready": True}
    model = client.get_model_metadata("word")
    assert model == daemon.get("/v2/models/word")
    assert [tuple(each.values()) for each in model["inputs"]] == [
        ("x", "FP64", [-1]),
        ("soil", "BYTES", [-1]),
    ]
    for output in model["outputs"]:
        output["shape"] = [4 if size == -1 else size for size in output["shape"]]
    given = client.infer("word", tensors(NEW)).get_response()["outputs"]
    assert [{key: each[key] for key in output} for each in given] == model["outputs"]


def test_a_version_is_the_fits_id(daemon, client):
    fit = daemon.get("/v1/fits/y")["id"]
    assert client.get_model_metadata("y", fit)["versions"] == [fit]
    assert client.is_model_ready("y", fit) and not client.is_model_ready("y", "1")
    for name, version in [("y", fit), (fit, "")]:
        reply = client.infer(name, tensors(NEW), version, request_id="r1").get_response()
        assert (reply["model_name"], reply["model_version"], reply["id"]) == (name, fit, "r1")


@pytest.mark.parametrize("binary", [True, False])
def test_numbers_are_those_of_predict(daemon, client, binary):
    wanted = predicted(daemon, "y", NEW, level=0.5)
    names = [f"y_{quantity}" for quantity in wanted["targets"]["y"]] + ["out_of_range"]
    outputs = [triton.InferRequestedOutput(name, binary_data=binary) for name in names]
    result = client.infer("y", tensors(NEW, binary), outputs=outputs, parameters={"level": 0.5})
    assert all(("data" in result.get_output(name)) != binary for name in names)
    for quantity, values in wanted["targets"]["y"].items():
        np.testing.assert_allclose(result.as_numpy(f"y_{quantity}"), values, rtol=1e-6)
    assert as_list(result, "out_of_range") == wanted["out_of_range"] == [False] * 3 + [True]
    lines = [f"{note['code']}: {note['message']}" for note in wanted["warnings"]]
    assert result.get_response()["parameters"]["warnings"] == "\n".join(lines)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("target", ["word", "number", "truth"])
def test_classes_keep_their_type(daemon, client, target, binary):
    wanted = predicted(daemon, target, NEW, conformal="true")["targets"][target]
    outputs = [triton.InferRequestedOutput(f"{target}_{key}", binary_data=binary) for key in wanted]
    result = client.infer(target, tensors(NEW), outputs=outputs, parameters={"conformal": True})
    for key in ["label", "classes", "plausible"]:
        assert as_list(result, f"{target}_{key}") == wanted[key]
    np.testing.assert_allclose(
        result.as_numpy(f"{target}_probability"), wanted["probability"], rtol=1e-6, atol=1e-30
    )


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
)
def test_a_lone_matrix_holds_the_features_in_order(daemon, client, dtype):
    matrix = np.array([[1, 3], [2, 0], [200, 1]] if "u" in dtype else [[-1, 3], [2, -100], [0, 1]])
    matrix = (matrix / 4 if "f" in dtype else matrix).astype(dtype)
    wanted = predicted(daemon, "plane", {"x": matrix[:, 0], "z": matrix[:, 1]})["targets"]["y"]
    result = client.infer("plane", [tensor("input-0", matrix)])
    np.testing.assert_allclose(result.as_numpy("y_mean"), wanted["mean"], rtol=1e-6)


@pytest.mark.parametrize("binary", [True, False])
def test_nan_is_a_missing_value(client, binary):
    columns = NEW | {"x": np.array([np.nan, 0, 0, np.nan])}
    result = client.infer("y", tensors(columns, binary), request_id='a "NaN\\')
    assert np.isfinite(result.as_numpy("y_mean")).all()
    assert "missing" in result.get_response()["parameters"]["warnings"]
    assert result.get_response()["id"] == 'a "NaN\\'


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_a_request_may_be_compressed(client, algorithm, binary):
    options = {f"{way}_compression_algorithm": algorithm for way in ["request", "response"]}
    packed, plain = (client.infer("y", tensors(NEW, binary), **each) for each in [options, {}])
    assert as_list(packed, "y_mean") == as_list(plain, "y_mean")


def test_further_fields_are_ignored(daemon, client):
    matrix = {"name": "all", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}
    more = {"model_name": "plane", "inputs": [matrix | {"contents": None}]}
    route = "/v2/models/plane/infer"
    assert daemon.post(route, more) == daemon.post(route, {"inputs": [matrix]})


def test_a_data_frame_gets_outputs_of_one_length(daemon, client):
    wanted = predicted(daemon, "word", NEW, conformal="true")["targets"]["word"]
    result = client.infer(
        "word", tensors(NEW), parameters={"content_type": "pd", "conformal": True}
    )
    assert {tuple(each["shape"]) for each in result.get_response()["outputs"]} == {(4,)}
    for place, name in enumerate(wanted["classes"]):
        for key in ["probability", "plausible"]:
            column = [row[place] for row in wanted[key]]
            assert as_list(result, f"word_{key}_{name}") == pytest.approx(column, rel=1e-6)


def test_plain_json_may_be_nested(daemon, client):
    def mean(data):
        matrix = {"name": "all", "datatype": "FP32", "shape": [2, 2], "data": data}
        body = {"inputs": [matrix], "outputs": [{"name": "y_mean"}] * 2}
        (output,) = daemon.post("/v2/models/plane/infer", body)["outputs"]
        return output["data"]

    assert mean([[1, 0], [0, 1]]) == mean([1, 0, 0, 1]) == pytest.approx([1.5, -1.5], abs=0.4)


@pytest.mark.parametrize(
    ("model", "columns", "status", "says"),
    [
        ("absent", NEW, "404", "absent"),
        ("y", {"x": NEW["x"]}, "422", "2 features"),
        ("y", {"x": NEW["x"], "sol": NEW["soil"]}, "422", '"soil"'),
        ("y", NEW | {"x": np.zeros(3)}, "422", "soil"),
        ("y", NEW | {"x": np.zeros((4, 2))}, "422", "one column"),
        ("y", NEW | {"x": np.full(4, np.inf)}, "422", "nfinit"),
    ],
)
def test_the_client_shows_why_it_was_refused(client, model, columns, status, says):
    with pytest.raises(InferenceServerException) as refusal:
        client.infer(model, tensors(columns))
    assert refusal.value.status() == status
    assert says in str(refusal.value)


@pytest.mark.parametrize(
    ("status", "change", "binary"),
    [
        (422, {"data": [1, 2, 3]}, b""),
        (422, {"data": [1, {}]}, b""),
        (422, {"datatype": "FP128"}, b""),
        (422, {"shape": []}, b""),
        (422, {"shape": [0.5, 2], "data": [1]}, b""),
        (400, {}, b"left over"),
        (400, {"parameters": {"binary_data_size": 16}}, bytes(15)),
        (400, {"parameters": {"binary_data_size": -1}}, bytes(16)),
        (422, {"parameters": {"binary_data_size": 15}}, bytes(15)),
        (422, {"parameters": {"binary_data_size": 8}, "datatype": "BYTES"}, b"\xff" * 8),
    ],
)
def test_broken_tensors(daemon, client, status, change, binary):
    matrix = {"name": "all", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]} | change
    head = json.dumps({"inputs": [matrix]}).encode()
    length = {"Inference-Header-Content-Length": str(len(head))}
    reply = daemon.post("/v2/models/plane/infer", data=head + binary, headers=length, expect=status)
    assert isinstance(reply["error"], str)


def test_an_unknown_output_suggests_the_nearest(client):
    with pytest.raises(InferenceServerException, match='Did you mean "y_mean"'):
        client.infer("y", tensors(NEW), outputs=[triton.InferRequestedOutput("y_maen")])
