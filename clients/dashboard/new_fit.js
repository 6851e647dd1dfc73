// The form that uploads a dropped file as a dataset, and submits a job to fit it.
import { post } from "./api.js";
import { card, choice, dropZone, el, failure, field, fill, notes, quiet } from "./dom.js";
import * as format from "./format.js";
import { chosen, columnControls, dynamicsControls, holdoutControls, optional, targetControls } from "./job_controls.js";

const METHODS = ["auto", "nuts", "hmc", "mclmc", "svi"];

function form(submit, ...controls) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return el("form", { class: "row", onsubmit }, controls);
}

function jobForm(file, dataset, started) {
  const usable = dataset.columns.filter(({ type }) => type === "number" || type === "category");
  if (usable.length === 0) throw new Error(`${file.name} has no numbers or categories to predict.`);

  const target = choice(usable.map((column) => column.name), usable.at(-1).name);
  const name = el("input", { value: file.name.replace(/\.[^.]*$/, "") });
  const method = choice(METHODS);
  const seconds = el("input", { type: "number", min: 0.1, step: "any", placeholder: "none" });
  const by = optional(dataset.columns.filter(({ type }) => type !== "datetime"));
  const [columns, kind, holdout, ode] = [columnControls, targetControls, holdoutControls, dynamicsControls].map(
    (make) => make(dataset, target),
  );
  const button = el("button", { class: "primary" }, "Fit");
  const outcome = el("div", { role: "status" });

  async function submit() {
    button.disabled = true;
    const roles = { ...kind.read(), ...ode.read(), ...(chosen(by) && { kind: "sweep", by: chosen(by) }) };
    const job = await post("jobs", {
      dataset: dataset.id,
      target: target.value,
      name: name.value.trim() || null,
      method: method.value,
      max_seconds: seconds.valueAsNumber || null,
      ...roles,
      model: { ...kind.read().model, ...ode.read()?.model },
      ...holdout.read(),
      ...columns.read([roles.by, roles.time, roles.series, roles.event]),
    }).finally(() => (button.disabled = false));
    started();
    return [quiet(`Job ${job.name ?? job.id} has started.`), notes(job.warnings)];
  }

  setTimeout(() => target.focus());
  return [
    el("p", {}, `${file.name}: ${format.count(dataset.rows)} rows, ${dataset.columns.length} columns.`),
    notes(dataset.warnings),
    form(
      () => fill(outcome, submit, "Checking…"),
      field("Column to predict", target),
      field("Name", name),
      field("Method", method),
      field("Most seconds", seconds),
      field("A separate fit for each", by),
      button,
    ),
    ...[columns, kind, holdout, ode].map(({ section }) => section),
    outcome,
  ];
}

/** Lets the user read a refused table again with options, which the error's message suggests. */
function secondTry(error, options, read) {
  const input = el("input", { value: options, placeholder: "date_order=dmy&decimal=," });
  const button = el("button", {}, "Read it again");
  return [failure(error), form(() => read(input.value), field("Reader's options", input), button)];
}

export function newFit(started) {
  const place = el("div");
  function read(file, options = "") {
    const upload = () =>
      post(`datasets?${new URLSearchParams(options)}`, file)
        .then((dataset) => jobForm(file, dataset, started))
        .catch((error) => secondTry(error, options, (mended) => read(file, mended)));
    fill(place, upload, `Reading ${file.name}…`);
  }
  return card("Fit a table", dropZone("Drop a table here, or choose one", read), place);
}
