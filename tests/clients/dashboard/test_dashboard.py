"""The dashboard, in a real browser."""

import subprocess

import numpy as np
import pytest
import systems
from browser import Browser
from daemon import ROOT, csv_of
from fitting import curve, run
from selenium.webdriver import Keys
from shops import LINEAR, shops

pytestmark = pytest.mark.interop

BRIEF = {"model": {"hidden": [8]}, "warmup": 1500, "draws": 50, "options": {"thin": 10}, "seed": 1}
NEW_PLOTS = ROOT / "examples/new-plots.csv"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("downloads"))
    yield opened
    opened.driver.quit()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert not chromium.complaints()


@pytest.fixture(scope="module")
def plots():
    return subprocess.check_output([ROOT / "examples/make-table.sh"], text=True)


def fit(daemon, table, target, **fields):
    job = {"dataset": daemon.upload(table)["id"], "target": target} | BRIEF | fields
    return daemon.post("/v1/jobs?wait=true", job)["fit"]


@pytest.fixture(scope="module")
def harvest(daemon, plots):
    return fit(daemon, plots.encode(), "yield", name="harvest")


def test_a_newcomer_gets_from_a_file_to_a_fit_by_keyboard(browser, start_daemon, plots, tmp_path):
    daemon = start_daemon()
    browser.open(daemon.url)
    browser.reads("No jobs yet")
    browser.reads("No fits yet")
    assert " of " in browser.find("//tr[@data-id='cpu']").text

    browser.press(Keys.TAB, Keys.TAB, Keys.TAB)
    chooser = browser.driver.switch_to.active_element
    assert chooser.get_attribute("type") == "file"
    (tmp_path / "plots.csv").write_text(plots)
    chooser.send_keys(str(tmp_path / "plots.csv"))
    browser.reads("400 rows, 5 columns")
    target = browser.control("Column to predict")
    browser.until(lambda: browser.driver.switch_to.active_element == target)
    browser.press(Keys.TAB, Keys.TAB, Keys.TAB, "0.5", Keys.ENTER)
    browser.reads('"plot_id" counts the rows')
    browser.reads("succeeded")
    browser.find("//a[text()='Open fit']").send_keys(Keys.ENTER)
    browser.reads("Predicts yield from 400 rows")

    loaded = browser.run("return performance.getEntriesByType('resource').map((r) => r.name)")
    assert loaded and all(url.startswith(daemon.url) for url in loaded)


def test_the_plots_show_what_the_api_says(browser, daemon, harvest):
    browser.open(f"{daemon.url}/#/fits/harvest")
    described = daemon.get(f"/v1/fits/{harvest}")
    browser.find(f"//section[@class='verdict {described['diagnostics']['verdict']}']")
    validation = described["validation"]

    inside, outside, _ = browser.chart("Predicted against actual")
    coverage = next(i for i in validation["scores"]["yield"]["intervals"] if i["level"] == 0.9)
    assert len(inside) + len(outside) == validation["rows"]
    assert len(inside) / validation["rows"] == pytest.approx(coverage["coverage"])
    assert browser.chart("Calibration")[0][17] == pytest.approx(
        {"x": 0.9, "y": coverage["coverage"]}
    )
    assert browser.chart("Feature importance")[0] == sorted(validation["importance"].values())[::-1]
    traces = [[point["y"] for point in chain] for chain in browser.chart("Traces")]
    assert traces == daemon.get(f"/v1/fits/{harvest}/trace")["lp"]

    browser.choose("Along", "soil")
    means, bands = browser.chart("Predicted yield along soil")
    held = {name: browser.control(name).get_attribute("value") for name in ("sown", "rain_mm")}
    rows = [held | {"soil": soil} for soil in ("clay", "loam", "sand")]
    expected = daemon.post(f"/v1/fits/{harvest}/predict", {"rows": rows})["targets"]["yield"]
    np.testing.assert_allclose(means, expected["mean"])
    np.testing.assert_allclose(bands, np.transpose([expected["lower"], expected["upper"]]))
    for feature in ("sown", "rain_mm"):
        browser.choose("Along", feature)
        assert len(browser.chart(f"Predicted yield along {feature}")[0]) > 50


def test_a_file_is_scored_and_downloaded(browser, daemon, harvest):
    browser.open(f"{daemon.url}/#/fits/{harvest}")
    browser.drop("wrong.csv", "soil\nclay\n")
    assert "sown" in browser.find("//*[@role='alert']").text
    rows = NEW_PLOTS.read_text().splitlines()
    table = "".join(f"{row},{f'00{i}' if i else 'plot_id'}\n" for i, row in enumerate(rows))
    browser.drop("new.csv", table)
    browser.find("//a[@download]").click()
    saved = browser.downloads / "new-predicted.csv"
    browser.until(lambda: saved.exists() and saved.stat().st_size)
    asked = {"data": table, "headers": {"Accept": "text/csv"}}
    expected = daemon.request("POST", f"/v1/fits/{harvest}/predict?keep=plot_id", **asked)
    assert saved.read_bytes() == expected.content and "\n001," in expected.text


def test_an_effect_is_shown_and_a_row_explained(browser, daemon, harvest):
    browser.open(f"{daemon.url}/#/fits/{harvest}")
    for feature in ("sown", "soil"):
        browser.choose("Effect of", feature)
        means = browser.chart(f"Effect of {feature} on yield")[0]
        expected = daemon.get(f"/v1/fits/{harvest}/effect?feature={feature}")["targets"]["yield"]
        assert [point if feature == "soil" else point["y"] for point in means] == expected["mean"]

    browser.find("//button[text()='Explain']").click()
    browser.reads("for the average row")
    row = {name: browser.control(name).get_attribute("value") for name in ("sown", "rain_mm")}
    reply = daemon.post(f"/v1/fits/{harvest}/explain", {"rows": [row | {"soil": "clay"}]})
    expected = np.ravel(list(reply["targets"]["yield"]["contributions"].values()))
    assert sorted(browser.chart("Contributions to yield")[0]) == pytest.approx(sorted(expected))


def test_the_form_leaves_columns_out_and_sets_the_targets_kind_and_the_holdout(
    browser, start_daemon, plots
):
    daemon = start_daemon()
    browser.open(daemon.url)
    browser.drop("plots.csv", plots)
    browser.choose("Column to predict", "soil")
    for title in ("Leave columns", "Say what kind", "Hold out"):
        browser.find(f"//summary[starts-with(., '{title}')]").click()
    assert not browser.control("plot_id").is_selected()
    browser.control("rain_mm").click()
    browser.choose("The target is", "an ordered class")
    browser.control("From lowest to highest").clear()
    browser.control("From lowest to highest").send_keys("sand, clay, loam")
    browser.choose("The latest rows by", "sown")
    browser.control("Most seconds").send_keys("0.5", Keys.ENTER)
    browser.reads("succeeded")

    described = daemon.get("/v1/fits/plots")
    assert described["features"] == ["sown", "yield"] and described["validation"]["ordered"]
    assert described["model"]["likelihood"]["levels"] == ["sand", "clay", "loam"]


def test_two_fits_stand_side_by_side(browser, daemon, plots, harvest):
    other = fit(daemon, plots.encode(), "yield", name="by_rain", features=["rain_mm"])
    browser.open(f"{daemon.url}/#/fits/{harvest}")
    browser.choose("Compare with", "by_rain")
    browser.reads("harvest and by_rain")
    assert len(browser.chart("Effect of rain_mm on yield")) == 4

    browser.drop("again.csv", plots)
    rmse = daemon.post(f"/v1/fits/{other}/evaluate", data=plots)["targets"]["yield"]["rmse"]
    assert f"400 {rmse:.3g}" in browser.find(f"//*[@role='status']//tr[@data-id='{other}']").text


def test_classes_and_svi_have_plots_of_their_own(browser, daemon, plots):
    browser.open(f"{daemon.url}/#/fits/{fit(daemon, plots.encode(), 'soil')}")
    browser.reads("Predicted loam")
    assert browser.chart("Calibration")[0]
    browser.choose("Along", "yield")
    shares = [[point["y"] for point in one] for one in browser.chart("Predicted soil along yield")]
    np.testing.assert_allclose(np.sum(shares, axis=0), 1, atol=1e-4)

    svi = {"method": "svi", "warmup": None, "options": {"steps": 500}}
    browser.open(f"{daemon.url}/#/fits/{fit(daemon, plots.encode(), ['yield', 'rain_mm'], **svi)}")
    browser.reads("Not validated")
    assert len(browser.chart("ELBO")) == 1
    browser.choose("Target", "rain_mm")
    assert browser.chart("Predicted rain_mm along sown")


def test_a_job_shows_its_progress_and_is_cancelled(browser, start_daemon, plots):
    daemon = start_daemon("--threads", 1)
    job = {"dataset": daemon.upload(plots.encode())["id"], "target": "yield", "warmup": 3_000_000}
    daemon.post("/v1/jobs", job)
    browser.open(daemon.url)
    browser.reads(" left")
    cancel = browser.find("//button[text()='Cancel']")
    browser.run("arguments[0].focus()", cancel)
    fraction = "return document.querySelector('progress').value"
    before = browser.run(fraction)
    browser.until(lambda: browser.run(fraction) > before)
    browser.press(Keys.ENTER)  # the focus has outlasted the update
    browser.reads("cancelled")
    browser.find("//button[text()='Resume']")
    daemon.stop()
    browser.reads("The daemon does not answer")


def test_errors_name_their_remedy_and_names_stay_text(browser, daemon):
    browser.open(f"{daemon.url}/#/fits/absent")
    assert "absent" in browser.find("//*[@role='alert']").text

    markup = "<img src=x><b>y"
    rows = "".join(f"0{1 + i % 9}/0{1 + i % 7}/2020,{i % 5},{i % 5}\n" for i in range(60))
    browser.open(daemon.url)
    browser.drop("dates.csv", f"day,copy,{markup}\n{rows}")
    assert "date_order" in browser.find("//*[@role='alert']").text
    browser.find("//form[@class='row']//input").send_keys("date_order=dmy", Keys.ENTER)
    browser.reads("60 rows")

    table = f"copy,{markup}\n" + "".join(f"{i % 17},{i % 17}\n" for i in range(60))
    browser.open(f"{daemon.url}/#/fits/{fit(daemon, table.encode(), markup, name=markup)}")
    assert markup in browser.find("//li[contains(., 'is a copy of the target')]").text
    assert browser.run("return document.querySelectorAll('img, b').length") == 0


def test_it_asks_for_the_token(browser, start_daemon, tmp_path):
    (tmp_path / "token").write_text("sesame")
    browser.open(start_daemon("--token-file", tmp_path / "token").url)
    browser.control("Token").send_keys("barley", Keys.ENTER)
    browser.reads("That token is wrong")
    browser.control("Token").send_keys("sesame", Keys.ENTER)
    browser.reads("No jobs yet")


@pytest.mark.parametrize(("page", "last"), [("", "Open fit"), ("#/fits/harvest", "Score a file")])
def test_nothing_overflows_a_narrow_screen(browser, daemon, harvest, page, last):
    browser.open(f"{daemon.url}/{page}", width=360)
    browser.reads(last)
    assert browser.run("return document.documentElement.scrollWidth") <= 360


def test_a_neural_ode_is_fitted_from_the_form_and_plots_its_trajectories(browser, start_daemon):
    daemon, table = start_daemon(), systems.reactor(1, runs=5, rows=30)
    del table["a"]
    browser.open(daemon.url)
    browser.drop("reactor.csv", csv_of(table).decode())
    browser.find("//summary[contains(., 'neural ODE')]").click()
    browser.choose("Time", "t")
    browser.choose("Series", "run")
    browser.find("//button[text()='Fit']").click()
    browser.find("//a[text()='Open fit']").click()
    browser.reads("a 1-state neural ODE")

    held_out = daemon.get("/v1/fits/reactor/validation")
    simulated, _, _ = browser.chart("Held-out b through time")
    assert [point["x"] for point in simulated] == table["t"][held_out["index"]].tolist()
    assert [point["y"] for point in simulated] == held_out["targets"]["b"]["mean"]

    browser.drop("again.csv", csv_of(table).decode())
    browser.choose("Series", "3")
    simulated, _, observed = browser.chart("Simulated b through time")
    own = table["run"] == 3
    expected = daemon.post("/v1/fits/reactor/predict", data=csv_of(table))["targets"]["b"]["mean"]
    assert [point["y"] for point in simulated] == np.array(expected)[own].tolist()
    assert [point["y"] for point in observed] == table["b"][own & ~np.isnan(table["b"])].tolist()


def test_a_sweep_is_started_from_the_form_and_leads_to_its_members(browser, start_daemon):
    daemon, table = start_daemon(), shops({"north": 60, "south": 60, "shut": 3})
    table["y"] = np.where(table["shop"] == "shut", np.nan, table["y"])
    browser.open(daemon.url)
    browser.drop("shops.csv", csv_of(table).decode())
    browser.choose("A separate fit for each", "shop")
    browser.control("Most seconds").send_keys("1", Keys.ENTER)
    browser.reads("2 of 3 fitted")
    browser.find("//section[h2='Fits']//a[text()='shops']")
    assert "(member" not in browser.find("//section[h2='Fits']").text
    browser.find("//a[text()='Members']").click()
    browser.reads("nothing to learn")
    browser.find("//a[text()='Open the whole fit']").click()
    browser.reads("by a fit for each shop")

    browser.choose("shop", "south")
    browser.until(lambda: browser.chart("Predicted y along x")[0][40]["y"] > 5)
    browser.find("//a[text()='south']").click()
    browser.reads("(member south)")
    assert browser.chart("Traces")


def test_variants_are_listed_by_their_rank(browser, daemon):
    request = {"kind": "sweep", "dataset": daemon.upload(curve(100))["id"], "target": "y"} | LINEAR
    job = run(daemon, request | {"vary": [{"features": ["x2"]}, {}]})
    browser.open(f"{daemon.url}/#/sweeps/{job['id']}", width=360)
    assert "the job's own settings" in browser.find("//tbody/tr[1]").text
    assert "x2" in (worse := browser.find("//tbody/tr[2]").text) and " ± " in worse
    assert browser.run("return document.documentElement.scrollWidth") <= 360
