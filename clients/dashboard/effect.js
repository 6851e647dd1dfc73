// A feature's effect: the prediction along it, averaged over the fitted rows, for one fit or two.
import { get } from "./api.js";
import { chartAlong, meanWithBand } from "./band.js";
import { axis } from "./chart_box.js";
import { card, choice, el, field, fill, quiet } from "./dom.js";
import { featuresOf } from "./features.js";
import * as format from "./format.js";

/** One curve for a number or one class, or one for each of several classes. */
function curvesOf(answer) {
  if (!answer.classes) return [{ name: answer.class, ...answer }];
  const part = (key, c) => answer[key].map((row) => row[c]);
  return answer.classes.map((name, c) => ({ name, mean: part("mean", c), lower: part("lower", c), upper: part("upper", c) }));
}

/** Puts a curve's values in the order of `levels`, which may hold some that it lacks. */
function aligned(curve, own, levels) {
  const pick = (key) => levels.map((level) => curve[key][own.indexOf(level)] ?? null);
  return { name: curve.name, mean: pick("mean"), lower: pick("lower"), upper: pick("upper") };
}

async function plot(fits, target, feature) {
  const query = new URLSearchParams({ feature: feature.name, target });
  const replies = await Promise.all(fits.map((fit) => get(`fits/${fit.id}/effect?${query}`)));
  const byLevel = feature.type === "category";
  const placed = (value) => (feature.type === "datetime" ? Date.parse(value) / 1000 : value);
  const all = [...new Set(replies.flatMap(({ values }) => values.map(placed)))];
  if (!byLevel) all.sort((a, b) => a - b);

  let index = 0;
  const whole = { ...feature, low: -Infinity, high: Infinity };
  const datasets = replies.flatMap(({ values, targets }, i) =>
    curvesOf(targets[target]).flatMap((curve) => {
      const words = [fits.length > 1 ? format.title(fits[i]) : undefined, curve.name].filter((word) => word !== undefined);
      const look = { label: words.join(": ") || "Mean", bandLabel: "", index: index++ };
      return meanWithBand(byLevel ? aligned(curve, values, all) : curve, look, whole, values.map(placed));
    }),
  );

  const ofClasses = curvesOf(replies[0].targets[target])[0].name !== undefined;
  const y = axis(ofClasses ? "Probability" : target, { beginAtZero: ofClasses });
  return chartAlong(`Effect of ${feature.name} on ${target}`, feature, all, datasets, y);
}

export function effectCard(fits, target) {
  const features = featuresOf(fits[0]);
  const feature = choice([...features.keys()].filter((name) => fits.every((fit) => fit.features.includes(name))));
  const place = el("div", { class: "plot" });
  feature.onchange = () => fill(place, () => plot(fits, target, features.get(feature.value)));
  if (feature.length > 0) feature.onchange();

  return (
    feature.length > 0 &&
    card(
      "A feature's effect",
      quiet("The average prediction if every fitted row had this value, with its 90% band. It need not be a cause."),
      el("div", { class: "row" }, field("Effect of", feature)),
      place,
    )
  );
}
