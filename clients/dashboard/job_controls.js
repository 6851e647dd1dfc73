// The folded parts of the form for a new fit. Each has a `section`, and `read()` for the job's fields.
import { choice, el, field, quiet } from "./dom.js";

const MOST_CHECKBOXES = 300;

export const optional = (columns) => choice(["none", ...columns.map((column) => column.name)]);
export const chosen = (select) => (select.selectedIndex > 0 ? select.value : null);

const isOrdered = ({ type }) => type === "number" || type === "datetime";
const folded = (title, ...children) => el("details", {}, el("summary", {}, title), ...children);
const row = (...fields) => el("div", { class: "row" }, fields);

/** A job can only list the features to use, so leaving one out means listing the others. An
 * identifier's box starts empty, or listing would make it a feature. */
export function columnControls({ columns }, target) {
  const boxes = columns.map((column) => {
    const box = el("input", { type: "checkbox", checked: !column.identifier });
    return { column, box, label: el("label", { class: "check" }, box, column.name) };
  });
  const hideTarget = () => boxes.forEach(({ column, label }) => (label.hidden = column.name === target.value));
  target.addEventListener("change", hideTarget);
  hideTarget();

  function read(taken) {
    if (boxes.every(({ column, box }) => box.checked === !column.identifier)) return {};
    const names = boxes.filter(({ box }) => box.checked).map(({ column }) => column.name);
    return { features: names.filter((name) => name !== target.value && !taken.includes(name)) };
  }
  const advice = quiet("Untick a column that will not be known when you predict, or that must not count.");
  return { section: folded("Leave columns out", advice, row(...boxes.slice(0, MOST_CHECKBOXES).map(({ label }) => label))), read };
}

const LIKELIHOODS = {
  "whatever it looks like": "auto",
  "a number": "mixture",
  "a class": "categorical",
  "an ordered class": "ordinal",
  "a count": "negative_binomial",
  "an amount above 0": "gamma",
  "an amount that is often 0": { dist: "gamma", zeros: true },
  "a time until an event": "auto",
};

export function targetControls({ columns }, target) {
  const kind = choice(Object.keys(LIKELIHOODS));
  const order = el("input", { size: 40 });
  const event = optional(columns);
  const [orderField, eventField] = [field("From lowest to highest", order), field("It happened where this is 1", event)];
  const wordsOf = () => columns.find(({ name }) => name === target.value).levels?.filter((level) => typeof level === "string") ?? [];

  function update() {
    order.value = wordsOf().join(", ");
    orderField.hidden = LIKELIHOODS[kind.value] !== "ordinal" || wordsOf().length === 0;
    eventField.hidden = kind.value !== "a time until an event";
  }
  for (const select of [kind, target]) select.addEventListener("change", update);
  update();

  function read() {
    const levels = order.value.split(",").map((level) => level.trim());
    const likelihood = orderField.hidden ? LIKELIHOODS[kind.value] : { dist: "ordinal", levels };
    return { model: { likelihood }, ...(!eventField.hidden && chosen(event) && { event: chosen(event) }) };
  }
  return { section: folded("Say what kind of thing the target is", row(field("The target is", kind), orderField, eventField)), read };
}

export function holdoutControls({ columns }) {
  const order = optional(columns.filter(isOrdered));
  const group = optional(columns);
  const read = () => (chosen(order) || chosen(group)) && { validate: { order_by: chosen(order), group_by: chosen(group) } };
  const advice = quiet("Scores come from rows held out at random. If you will predict later days or new groups, hold those out.");
  const fields = row(field("The latest rows by", order), field("Whole groups of", group));
  return { section: folded("Hold out by time or group", advice, fields), read };
}

export function dynamicsControls({ columns }) {
  const time = optional(columns.filter(isOrdered));
  const series = optional(columns);
  const latent = el("input", { type: "number", min: 0, max: 31, value: 0 });
  const fields = row(field("Time", time), field("Series", series), field("Unobserved states", latent));
  const read = () =>
    chosen(time) && {
      time: chosen(time),
      series: chosen(series),
      model: { dynamics: { latent_states: latent.valueAsNumber || 0 } },
    };
  return { section: folded("The rows follow a system through time (a neural ODE)", fields), read };
}
