// One fit's page: its verdict, its scores, its plots, and scoring a file with it.
import { get, send } from "./api.js";
import { bandCard } from "./band.js";
import { comparePicker } from "./compare.js";
import { card, choice, dropZone, el, field, fill, filledTable, notes, quiet, subpage } from "./dom.js";
import { effectCard } from "./effect.js";
import { explanationCard } from "./explanation.js";
import * as format from "./format.js";
import * as plots from "./plots.js";
import { scoreColumns, summary } from "./scores.js";
import { groupsCard } from "./sweep.js";
import { heldOutCard, simulationCard } from "./trajectory.js";

const VERDICTS = {
  ok: ["This fit passed every check", "That speaks for rows like those it was fitted to."],
  warning: ["Use this fit with care", "Read what the checks found first."],
  unreliable: ["Do not use this fit's predictions", "Mend the first of these, and fit it again."],
};

function verdictCard(fit) {
  const { verdict, reasons } = fit.diagnostics;
  const [headline, advice] = VERDICTS[verdict];
  const list = el("ul", {}, reasons.map((reason) => el("li", {}, reason.message)));
  const section = card(headline, el("p", {}, advice), reasons.length > 0 && list);
  section.className = `verdict ${verdict}`;
  return section;
}

function scoresCard({ rows, scores, baselines, by }, target) {
  const columns = [{ title: "Model", cell: (row) => row.id }, ...scoreColumns(scores[target])];
  const items = [
    { id: "This fit", ...scores[target] },
    { id: "A linear model", ...baselines.linear[target] },
    { id: "A constant", ...baselines.constant[target] },
  ];

  const which = by ? `the latest ${format.count(rows)} rows by ${by}` : `${format.count(rows)} rows that were held out`;
  return card(`On ${which}`, filledTable(columns, items));
}

function targetCards(fit, target, trace, heldOut) {
  const grid = (...cards) => el("div", { class: "columns" }, cards);
  const shape = fit.time ? simulationCard(fit, target) : bandCard(fit, target);
  if (fit.by) return [...(fit.validation ? [scoresCard(fit.validation, target)] : []), shape, groupsCard(fit)];
  const reasons = fit.time ? [] : [grid(effectCard([fit], target), explanationCard(fit, target))];
  if (!heldOut) {
    const why = 'No rows were held out. Give the job "validate" for scores, calibration and importance.';
    return [card("Not validated", quiet(why)), shape, ...reasons, plots.traceCard(trace)];
  }

  const rows = heldOut.targets[target];
  return [
    scoresCard(fit.validation, target),
    ...(fit.validation.latest ? [scoresCard(fit.validation.latest, target)] : []),
    ...(fit.time ? [heldOutCard(fit, heldOut, target)] : []),
    shape,
    ...reasons,
    grid(
      rows.label ? plots.confusionCard(rows) : plots.actualCard(rows, target),
      rows.label ? plots.confidenceCard(rows) : plots.coverageCard(rows),
      fit.features.length > 0 && plots.importanceCard(fit.validation),
      plots.traceCard(trace),
    ),
  ];
}

function scoringCard(fit) {
  const place = el("div", { role: "status" });
  async function score(file) {
    const reply = await send("POST", `fits/${fit.id}/predict?identifiers=true`, file, { Accept: "text/csv" });
    const download = `${file.name.replace(/\.[^.]*$/, "")}-predicted.csv`;
    const href = URL.createObjectURL(await reply.blob());
    const link = el("a", { class: "button primary", href, download }, `Download ${download}`);
    const warnings = reply.headers.get("Bnnd-Warnings")?.replaceAll("_", " ");
    setTimeout(() => link.focus());
    return [warnings && notes([{ message: `Warnings: ${warnings}` }]), el("p", { class: "row" }, link)];
  }
  const take = (file) => fill(place, () => score(file), `Scoring ${file.name}…`);
  const needed = [fit.time, ...fit.features].filter(Boolean);
  return card(
    "Score a file",
    quiet(`It needs the columns ${needed.join(", ")}. Each row gets a row of predictions.`),
    dropZone("Drop a table here, or choose one", take),
    place,
  );
}

async function load(id) {
  const fit = await get(`fits/${id}`);
  const [trace, heldOut] = await Promise.all([
    !fit.by && get(`fits/${fit.id}/trace`),
    !fit.by && fit.validation && get(`fits/${fit.id}/validation`),
  ]);
  document.title = `${format.title(fit)} · bnnd`;

  const target = choice(fit.targets);
  const cards = el("div", { class: "stack" });
  target.onchange = () => cards.replaceChildren(...targetCards(fit, target.value, trace, heldOut));
  target.onchange();

  const picker = fit.targets.length > 1 && field("Target", target);
  const title = el("div", { class: "row spread" }, el("h1", {}, format.title(fit)), picker, comparePicker(fit));
  return [
    el("div", {}, title, quiet(summary(fit))),
    verdictCard(fit),
    cards,
    scoringCard(fit),
    fit.warnings.length > 0 && card("What was dropped, filled in or guessed", notes(fit.warnings)),
  ];
}

export const fitPage = (id) => subpage(() => load(id));
