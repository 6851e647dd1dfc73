// A Chart.js chart in the page's colours, with a text description for screen readers.
import { el, quiet } from "./dom.js";

const PALETTE = ["#2f76d2", "#e07b28", "#2c9c63", "#b455b0", "#c9a227", "#3aa6b9", "#d1495b"];
const styleOf = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** `opacity` is two hexadecimal digits. */
export const colour = (index, opacity = "") => PALETTE[index % PALETTE.length] + opacity;
export const points = (xs, ys) => xs.map((x, i) => ({ x, y: ys[i] }));
export const axis = (text, more = {}) => ({ title: { display: true, text }, ...more });

export function line(label, data, index = 0, more = {}) {
  const look = { borderColor: colour(index), backgroundColor: colour(index), borderWidth: 2 };
  return { label, data, showLine: true, pointRadius: 0, ...look, ...more };
}

/** The line y = x, on which a perfect fit's points would lie. */
export function diagonal(low, high) {
  const look = { borderColor: styleOf("--quiet"), borderWidth: 1, borderDash: [5, 4] };
  return line("Ideal", points([low, high], [low, high]), 0, look);
}

export function chartBox(description, { type = "scatter", labels, datasets, legend, ...options }) {
  const { Chart } = globalThis;
  if (!Chart) return quiet("This bnnd was built without Chart.js, so it cannot plot.");
  Chart.defaults.color = styleOf("--quiet");
  Chart.defaults.borderColor = styleOf("--line");

  const canvas = el("canvas", { role: "img", "aria-label": description });
  const box = el("div", { class: "plot" }, canvas);
  const plugins = { legend: { display: Boolean(legend), labels: { boxWidth: 12, filter: ({ text }) => Boolean(text) } } };

  // When the timeout fires, the new box is in the page and the one that it replaces has gone.
  setTimeout(() => {
    for (const old of Object.values(Chart.instances)) if (!old.canvas.isConnected) old.destroy();
    const all = { animation: false, maintainAspectRatio: false, plugins, ...options };
    if (canvas.isConnected) new Chart(canvas, { type, data: { labels, datasets }, options: all });
  });
  return box;
}
