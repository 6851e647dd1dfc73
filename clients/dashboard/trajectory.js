// A neural ODE's simulations through time: of the rows that were held out, and of a dropped file.
import { get, post } from "./api.js";
import { axis, chartBox, colour, line } from "./chart_box.js";
import { card, choice, dropZone, el, field, fill, notes, quiet } from "./dom.js";
import { thinned } from "./plots.js";

const dateOf = (seconds) => new Date(1000 * seconds).toISOString().slice(0, 16).replace("T", " ");

function timeAxis({ name, type }) {
  const ticks = type === "datetime" ? { callback: dateOf, maxTicksLimit: 6 } : {};
  return axis(name, { bounds: "data", ticks: { ...ticks, includeBounds: false } });
}

/** `rows` are those of one series, each with `x`, `observed`, and perhaps a prediction. */
function plot(description, rows, xAxis, target) {
  const along = (key) =>
    thinned(rows.filter((row) => Number.isFinite(row[key]))).map((row) => ({ x: row.x, y: row[key] }));
  const band = { backgroundColor: colour(0, "44"), borderWidth: 0, fill: "shape" };
  return chartBox(description, {
    datasets: [
      line("Simulated", along("mean"), 0, { borderWidth: 1.5 }),
      line("90% interval", [...along("lower"), ...along("upper").reverse()], 0, band),
      { label: "Observed", data: along("observed"), backgroundColor: colour(1), borderWidth: 0, pointRadius: 1.5 },
    ],
    legend: true,
    scales: { x: xAxis, y: axis(target, { beginAtZero: false }) },
  });
}

/** The plot of one series at a time, among those that have predictions. */
function seriesPlot(description, rows, xAxis, target) {
  const names = [...new Set(rows.filter((row) => "mean" in row).map((row) => row.series))];
  const chosen = choice(names);
  const place = el("div");
  chosen.onchange = () => {
    const own = rows.filter((row) => row.series === chosen.value);
    place.replaceChildren(plot(description, own, xAxis, target));
  };
  chosen.onchange();
  return [names.length > 1 && el("div", { class: "row" }, field("Series", chosen)), place];
}

const rowsOf = ({ time, group, series, observed }, target) => {
  const labels = [group, series].filter(Boolean);
  const nameAt = (i) => labels.map((column) => column[i]).join(", ");
  return time.map((x, i) => ({ x, series: nameAt(i), observed: observed[target]?.[i] }));
};

const predictionAt = ({ mean, lower, upper }, i) => ({ mean: mean[i], lower: lower[i], upper: upper[i] });

export function heldOutCard(fit, { index, targets }, target) {
  const place = el("div", { class: "stack" });
  fill(place, async () => {
    const rows = rowsOf(await get(`fits/${fit.id}/timeline`), target);
    index.forEach((row, i) => Object.assign(rows[row], predictionAt(targets[target], i)));
    return seriesPlot(`Held-out ${target} through time`, rows, timeAxis(fit.encoding.time), target);
  });
  return card("The simulation of what was held out", quiet("It comes from a fit that never saw those rows."), place);
}

export function simulationCard(fit, target) {
  const inferred = fit.model.dynamics.initial_state === "infer";
  const condition = el("input", { type: "number", min: 0, step: 1, value: inferred ? 1 : 0 });
  const place = el("div", { class: "stack" });
  let dropped = null;

  async function simulate() {
    const [predicted, timeline] = await Promise.all([
      post(`fits/${fit.id}/predict?condition=${condition.value || 0}`, dropped),
      post(`fits/${fit.id}/timeline`, dropped),
    ]);
    const answer = predicted.targets[target];
    const rows = rowsOf(timeline, target).map((row, i) => ({ ...row, ...predictionAt(answer, i) }));
    const shown = seriesPlot(`Simulated ${target} through time`, rows, timeAxis(fit.encoding.time), target);
    return [notes(predicted.warnings), ...shown];
  }
  const take = (file = dropped) => (dropped = file) && fill(place, simulate, `Simulating ${file.name}…`);
  condition.onchange = () => take();
  return card(
    "Simulate a file",
    quiet("Each series runs from its inputs alone, once its first rows have set its start."),
    el("div", { class: "row" }, field("Rows that set the start", condition)),
    dropZone("Drop a table here to plot it, or choose one", take),
    place,
  );
}
