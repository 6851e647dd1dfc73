"""KServe's own client and MLServer's codecs, against /v2. `make test-serving` installs them."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from fitting import curve, quick_job, run

pytestmark = pytest.mark.long

NEW = pd.DataFrame({"x1": [-1.0, np.nan, 2.0, 0.5], "soil": ["löss", "clay", "clay", "löss"]})


@pytest.fixture(scope="module")
def predicted(daemon):
    """What /v1 predicts, from a fit of numbers and a fit of classes, each named as its target."""
    table = curve(90) | {"soil": ["clay", "löss"] * 45}
    table["grade"] = np.array(["low", "mid", "top"])[np.digitize(table["y"], [-0.5, 0.5])]
    job = quick_job(daemon, dataset=daemon.upload(table)["id"], features=list(NEW))
    body, found = NEW.to_csv(index=False).encode(), {}
    for target in ["y", "grade"]:
        run(daemon, job | {"target": target, "name": target})
        found |= daemon.post(f"/v1/fits/{target}/predict", data=body)["targets"]
    return found


@pytest.mark.parametrize("binary", [False, True])
def test_kserves_client(daemon, predicted, binary):
    kserve = pytest.importorskip("kserve")

    def request(model):
        inputs = [kserve.InferInput("x1", [4], "FP64"), kserve.InferInput("soil", [4], "BYTES")]
        for each in inputs:
            each.set_data_from_numpy(NEW[each.name].to_numpy(), binary_data=binary)
        return kserve.InferRequest(model, inputs, parameters={"binary_data_output": binary})

    async def ask():
        client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
        assert await client.is_server_live(daemon.url) and await client.is_server_ready(daemon.url)
        assert await client.is_model_ready(daemon.url, "y")
        assert not await client.is_model_ready(daemon.url, "absent")
        replies = [await client.infer(daemon.url, request(name), name) for name in predicted]
        await client.close()
        return {each.name: each.as_numpy() for reply in replies for each in reply.outputs}

    outputs = asyncio.run(ask())
    np.testing.assert_allclose(outputs["y_mean"], predicted["y"]["mean"], rtol=1e-6)
    np.testing.assert_allclose(
        outputs["grade_probability"], predicted["grade"]["probability"], 1e-6
    )
    assert outputs["grade_label"].tolist() == predicted["grade"]["label"]


def test_mlservers_pandas_codec(daemon, predicted):
    codec = pytest.importorskip("mlserver.codecs").PandasCodec
    response = pytest.importorskip("mlserver.types").InferenceResponse
    request = codec.encode_request(NEW.astype({"soil": object}), use_bytes=False).model_dump()
    numbers, classes = (
        codec.decode_response(response(**daemon.post(f"/v2/models/{name}/infer", request)))
        for name in predicted
    )

    np.testing.assert_allclose(numbers["y_mean"], predicted["y"]["mean"], rtol=1e-6)
    assert classes["grade_label"].tolist() == predicted["grade"]["label"]
    columns = [f"grade_probability_{name}" for name in predicted["grade"]["classes"]]
    np.testing.assert_allclose(classes[columns], predicted["grade"]["probability"], rtol=1e-6)
