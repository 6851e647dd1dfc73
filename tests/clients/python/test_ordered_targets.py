"""An ordered Categorical gives an ordinal likelihood its levels."""

import bnnd
import pandas as pd
import pytest
from frames import QUICK, line

GRADES = ["poor", "fair", "good"]
ORDINAL = QUICK | {"model": {"hidden": [], "likelihood": "ordinal"}}


@pytest.mark.parametrize("labels", [GRADES, [30, 20, 10], None], ids=str)
def test_the_categories_order_is_the_classes(client, labels):
    frame = line(90)
    grades = pd.qcut(frame.pop("y"), 3, labels=labels)
    levels = labels or [str(interval) for interval in grades.cat.categories]
    fit = client.fit(frame, grades, **ORDINAL)
    assert fit.model["likelihood"]["levels"] == levels
    assert ORDINAL["model"]["likelihood"] == "ordinal"

    answer = fit.predict({"x": [-2, 2], "soil": ["clay", "sand"]})
    assert list(answer["y_label"]) == [levels[0], levels[-1]]
    assert list(answer.filter(like="probability")) == [f"y_probability_{one}" for one in levels]
    assert len(fit.summary().filter(like="cutpoints", axis=0)) == 2


def test_listed_levels_come_first_and_an_unordered_category_gives_none(client):
    frame = line(90)
    frame["y"] = pd.qcut(frame["y"], 3, labels=GRADES)
    listed = {"dist": "ordinal", "levels": GRADES[::-1]}
    fit = client.fit(frame, "y", **QUICK | {"model": {"hidden": [], "likelihood": listed}})
    assert fit.model["likelihood"]["levels"] == GRADES[::-1]

    with pytest.raises(bnnd.BnndError, match="from lowest to highest"):
        client.fit(frame.assign(y=frame["y"].cat.as_unordered()), "y", **ORDINAL)


@pytest.mark.parametrize("kind", ["Polars", "Arrow", "uploaded"])
def test_the_order_is_kept_however_the_frame_comes(client, kind):
    import polars as pl
    import pyarrow as pa

    frame = line(90)[["x", "y"]]
    frame["y"] = pd.qcut(frame["y"], 3, labels=GRADES)
    table = {
        "Polars": lambda: pl.from_pandas(frame.astype({"y": str})).cast({"y": pl.Enum(GRADES)}),
        "Arrow": lambda: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
        "uploaded": lambda: client.upload(frame),
    }[kind]()
    assert client.fit(table, "y", **ORDINAL).model["likelihood"]["levels"] == GRADES
