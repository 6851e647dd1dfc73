// The prediction along one feature, with the others held at values that the user can change.
import { post } from "./api.js";
import { axis, chartBox, colour, line, points } from "./chart_box.js";
import { card, choice, el, field, fill, quiet } from "./dom.js";
import { controlOf, dateOf, featuresOf } from "./features.js";

const STEPS = 80;
const BEYOND = 0.15; // how far the plot extends on each side, as a fraction of the fitted range
const MOST_HELD = 7; // how many features get a control of their own
const MOST_LEVELS = 30;

function gridOf({ type, levels, low, high }) {
  if (type === "category") return levels.slice(0, MOST_LEVELS);
  const at = (i) => low + (high - low) * ((i / STEPS) * (1 + 2 * BEYOND) - BEYOND);
  return Array.from({ length: STEPS + 1 }, (_, i) => at(i));
}

/** A mean with its band, as Chart.js datasets. */
export function meanWithBand({ mean, lower, upper }, { label, bandLabel, index = 0 }, feature, grid) {
  const byLevel = feature.type === "category";
  const along = (values) => (byLevel ? values : points(grid, values));
  const isFitted = (...ends) => ends.every(({ parsed: { x } }) => feature.low <= x && x <= feature.high);
  const look = byLevel
    ? { type: "line", showLine: false, pointRadius: 5 }
    : { segment: { borderDash: ({ p0, p1 }) => (isFitted(p0, p1) ? undefined : [4, 4]) } };
  if (!lower) return [line(label, along(mean), index, look)];

  const band = { label: bandLabel, backgroundColor: colour(index, "33"), borderWidth: 0 };
  const interval = byLevel
    ? { ...band, data: lower.map((low, i) => [low, upper[i]]), maxBarThickness: 40, grouped: false }
    : line("", [...along(lower), ...along(upper).reverse()], index, { ...band, fill: "shape" });
  return [line(label, along(mean), index, look), interval];
}

/** A chart whose x is a feature. */
export function chartAlong(description, feature, grid, datasets, y) {
  const byLevel = feature.type === "category";
  const ticks = feature.type === "datetime" ? { callback: (seconds) => dateOf(seconds).slice(0, 10) } : {};
  const range = { min: grid[0], max: grid.at(-1), ticks: { ...ticks, includeBounds: false } };
  return chartBox(description, {
    type: byLevel ? "bar" : "scatter",
    labels: byLevel ? grid.map(String) : undefined,
    datasets,
    legend: true,
    scales: { x: axis(feature.name, byLevel ? {} : range), y },
  });
}

function datasetsOf(predicted, feature, grid) {
  if (predicted.mean) return meanWithBand(predicted, { label: "Mean", bandLabel: "90% interval" }, feature, grid);
  const shares = (c) => ({ mean: predicted.probability.map((row) => row[c]) });
  return predicted.classes.flatMap((name, index) =>
    meanWithBand(shares(index), { label: String(name), index }, feature, grid),
  );
}

async function plot(fit, target, feature, controls) {
  const grid = gridOf(feature);
  const isDate = feature.type === "datetime";
  const held = ([name, control]) => [name, grid.map(() => control.read())];
  const columns = Object.fromEntries([...controls].map(held));
  columns[feature.name] = isDate ? grid.map(dateOf) : grid;
  if (fit.offset) columns[fit.offset] = grid.map(() => 0);
  const predicted = (await post(`fits/${fit.id}/predict`, { columns })).targets[target];

  const y = predicted.mean ? axis(target, { beginAtZero: false }) : axis("Probability", { min: 0, max: 1 });
  return chartAlong(`Predicted ${target} along ${feature.name}`, feature, grid, datasetsOf(predicted, feature, grid), y);
}

export function bandCard(fit, target) {
  const features = featuresOf(fit);
  const names = [...features.keys()];
  const controls = new Map(names.map((name) => [name, controlOf(features.get(name))]));
  const along = choice(names, names.find((name) => features.get(name).type === "number") ?? names[0]);
  const fields = names.slice(0, MOST_HELD).map((name) => field(name, controls.get(name)));
  const place = el("div", { class: "plot" });

  function draw() {
    fields.forEach((held, i) => (held.hidden = names[i] === along.value));
    fill(place, () => plot(fit, target, features.get(along.value), controls), "");
  }
  draw();
  return card(
    "The prediction along a feature",
    quiet("The others are held still. Where the line is dashed, there were no rows to fit."),
    el("div", { class: "row", onchange: draw }, field("Along", along), fields),
    place,
  );
}
