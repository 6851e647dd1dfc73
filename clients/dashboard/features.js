// A fit's features, and controls that give them values.
import { choice, el } from "./dom.js";
import { byImportance } from "./plots.js";

export const dateOf = (seconds) => new Date(1000 * seconds).toISOString();

/** The features by name, the most important first. */
export function featuresOf(fit) {
  const known = new Map(fit.encoding.features.map((feature) => [feature.name, feature]));
  const ranked = byImportance(fit.validation).map(([name]) => name);
  return new Map([...(fit.by ? [fit.by] : []), ...ranked, ...fit.features].map((name) => [name, known.get(name)]));
}

/** A feature's control, with `read()` for the value to send. */
export function controlOf({ type, levels, typical }) {
  if (type === "category") {
    const select = choice(levels.map(String));
    return Object.assign(select, { read: () => levels[select.selectedIndex] });
  }
  const input =
    type === "datetime"
      ? el("input", { type: "date", value: dateOf(typical).slice(0, 10) })
      : el("input", { type: "number", step: "any", value: Number(typical.toPrecision(4)) });
  const read = () => (type === "datetime" ? input.value || null : input.valueAsNumber);
  return Object.assign(input, { read });
}
