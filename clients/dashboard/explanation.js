// Why a row gets its prediction: each feature's contribution, for values that the user can change.
import { post } from "./api.js";
import { axis, chartBox, colour } from "./chart_box.js";
import { card, el, field, fill, quiet } from "./dom.js";
import { controlOf, featuresOf } from "./features.js";
import * as format from "./format.js";

const MOST_BARS = 12;
const MOST_CONTROLS = 60;

/** Of several classes, the row's likeliest. */
function outcomeOf(answer) {
  const c = answer.classes && answer.mean[0].indexOf(Math.max(...answer.mean[0]));
  const own = (value) => (answer.classes ? value[c] : value);
  const bars = Object.entries(answer.contributions).map(([name, [value]]) => ({
    name,
    value: own(value),
    sd: own(answer.contributions_sd[name][0]),
  }));
  return {
    label: answer.classes ? answer.classes[c] : answer.class,
    mean: own(answer.mean[0]),
    baseline: own(answer.baseline),
    bars: bars.sort((a, b) => Math.abs(b.value) - Math.abs(a.value)).slice(0, MOST_BARS),
  };
}

async function explain(fit, target, controls) {
  const row = Object.fromEntries([...controls].map(([name, control]) => [name, control.read()]));
  const reply = await post(`fits/${fit.id}/explain?${new URLSearchParams({ target })}`, { rows: [row] });
  const { label, mean, baseline, bars } = outcomeOf(reply.targets[target]);
  const what = label === undefined ? `The predicted ${target}` : `The probability that ${target} is ${label}`;

  return [
    el("p", {}, `${what} is ${format.number(mean)}, against ${format.number(baseline)} for the average row.`),
    chartBox(`Contributions to ${target}`, {
      type: "bar",
      indexAxis: "y",
      labels: bars.map(({ name }) => name),
      datasets: [
        {
          data: bars.map(({ value }) => value),
          backgroundColor: bars.map(({ value }) => colour(value < 0 ? 1 : 0)),
          maxBarThickness: 24,
          order: 1,
        },
        { data: bars.map(({ value, sd }) => [value - sd, value + sd]), backgroundColor: "#888", barThickness: 3, grouped: false },
      ],
      scales: { x: axis("Contribution, with its sd"), y: { ticks: { autoSkip: false } } },
    }),
  ];
}

export function explanationCard(fit, target) {
  const controls = new Map([...featuresOf(fit)].map(([name, feature]) => [name, controlOf(feature)]));
  if (fit.offset && !controls.has(fit.offset)) controls.set(fit.offset, controlOf({ type: "number", typical: 0 }));
  const fields = [...controls].slice(0, MOST_CONTROLS).map(([name, control]) => field(name, control));
  const place = el("div", { role: "status" });

  function onsubmit(event) {
    event.preventDefault();
    fill(place, () => explain(fit, target, controls));
  }
  return card(
    "Explain a row",
    quiet("Enter a row, to see how much each of its values moves the prediction."),
    el("form", { class: "row", onsubmit }, fields, el("button", { class: "primary" }, "Explain")),
    place,
  );
}
