"""Totals, explanations, effects, suggestions and updates, as frames and as plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from deciding import LINEAR, plots


def table(rows, seed=0):
    frame = pd.DataFrame(plots(rows, seed), index=[f"p{i}" for i in range(rows)])
    return frame.assign(
        sown=pd.date_range("2024-03-01", periods=rows), farm=["a", "b"] * (rows // 2)
    )


@pytest.fixture(scope="module")
def fit(client):
    return client.fit(table(60), "y", features=["rain", "sun", "soil", "sown"], **LINEAR)


@pytest.fixture(scope="module")
def graded(client):
    frame = table(100)
    frame["y"] = pd.cut(frame.y, [0, 11, 13, 99], labels=["low", "mid", "top"])
    return client.fit(frame, "y", features=["rain", "soil"], **LINEAR)


def test_kept_columns_keep_their_type_and_slopes_have_a_column_each(fit):
    new = table(4, 1).assign(lot=np.array([7, 8, 9, 10], "int8"))
    predicted = fit.predict(new, keep=["lot", "farm"], gradient=True)
    pd.testing.assert_frame_equal(predicted.iloc[:, :2], new[["lot", "farm"]])
    assert predicted.y_gradient_rain.to_numpy() == pytest.approx(0.03, abs=0.015)
    by_job = fit.submit(new, keep=["lot"], gradient=True).wait().result()
    assert list(by_job.lot) == [7, 8, 9, 10] and "y_gradient_sun" in by_job


def test_totals_by_group_of_a_frame_or_a_dataset(client, fit):
    new = table(20, 1)
    totals = fit.total(new, by="farm")
    assert list(totals) == ["y_mean", "y_sd", "y_lower", "y_upper"] and totals.index.name == "farm"
    assert totals.y_mean.to_dict() == pytest.approx(
        fit.predict(new).y_mean.groupby(new.farm).sum().to_dict()
    )
    assert fit.total(client.upload(new)).y_mean.item() == pytest.approx(totals.y_mean.sum())


def test_an_explanation_adds_up_and_leaves_no_dataset(client, fit):
    new, before = table(4, 1), len(client.datasets)
    explained = fit.explain(new, background=table(10, 2))
    parts = explained[[f"y_contributions_{name}" for name in fit.features]].sum(axis=1)
    pd.testing.assert_series_equal(
        explained.y_baseline + parts, fit.predict(new).y_mean, check_names=False
    )
    assert len(client.datasets) == before


def test_classes_end_their_columns_names(graded):
    new = table(4, 1).drop(columns="y")
    assert graded.total(new).filter(like="y_mean").sum(axis=1).item() == pytest.approx(4)
    assert "y_contributions_sd_soil_top" in graded.explain(new)
    assert list(graded.effect("soil", class_="top")) == ["y_mean", "y_sd", "y_lower", "y_upper"]
    assert "y_gradient_rain_low" in graded.predict(new, gradient=True)


def test_suggestions_have_the_features_types_and_a_candidates_index(fit):
    days = (pd.Timestamp("2024-03-05"), pd.Timestamp("2024-03-06"))
    chosen = fit.suggest("maximize", 2, bounds={"sown": days, "rain": np.array([0, 50])}, seed=1)
    assert list(chosen)[:5] == ["rain", "sun", "soil", "sown", "y_mean"]
    assert chosen.sown.isin(days).all() and (chosen.rain <= 50).all()

    candidates = table(30, 1)
    picked = fit.suggest("learn", 3, candidates=candidates)
    pd.testing.assert_series_equal(picked.rain, candidates.rain[picked.index])


def test_an_update_leaves_one_dataset_of_all_the_rows(client, fit):
    before = len(client.datasets)
    updated = fit.update(table(6, 1), name="later")
    assert (updated.rows, updated.name, len(client.datasets)) == (66, "later", before + 1)
    assert updated.update(table(2, 2)).rows == 68


def test_the_plots_show_the_frames(fit, graded):
    new = table(4, 1)
    ax = fit.plot_explanation(new, 2)
    own = fit.explain(new).iloc[2]
    expected = sorted((own[f"y_contributions_{name}"] for name in fit.features), key=abs)[::-1]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(expected)
    assert f"soil = {new.soil.iloc[2]}" in [label.get_text() for label in ax.get_yticklabels()]

    assert list(fit.plot_effect("sown").lines[0].get_ydata()) == list(fit.effect("sown").y_mean)
    assert len(graded.plot_effect("soil").lines) == 3
    assert "probability that y is" in graded.plot_explanation(new.drop(columns="y")).get_title()
    plt.close("all")
