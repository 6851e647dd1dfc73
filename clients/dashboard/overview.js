// The first page: a new fit, and the jobs, fits and devices, kept up to date.
import { get, post } from "./api.js";
import { badge, card, el, failure, fill, linkToFit, table } from "./dom.js";
import * as format from "./format.js";
import { newFit } from "./new_fit.js";

const BUSY_MILLISECONDS = 500;
const IDLE_MILLISECONDS = 3000;
const PAGE = 10;

const isUnfinished = (job) => job.state === "queued" || job.state === "running";

function progressOf(job) {
  const { phase, fraction, eta_seconds: eta } = job.progress;
  if (job.error) return job.error.message;
  const members = job.kind === "sweep" ? `, ${job.succeeded_count} of ${job.member_count} fitted` : "";
  if (!isUnfinished(job)) return `${format.duration(job.stats.compute_seconds)} of compute${members}`;
  const bar = el("progress", { value: fraction, "aria-label": "Progress" });
  return [bar, phase.replace("_", " "), members, eta === null ? "" : `, ${format.duration(eta)} left`];
}

function jobsTable(act) {
  const button = (job, text, verb) => el("button", { onclick: () => act(job, verb) }, text);
  const actions = (job) => {
    if (isUnfinished(job)) return button(job, "Cancel", "cancel");
    const resume = job.state !== "succeeded" && button(job, "Resume", "resume");
    const members = job.kind === "sweep" && el("a", { href: `#/sweeps/${job.id}` }, "Members");
    return [resume, " ", job.fit !== null && linkToFit(job.fit, "Open fit"), " ", members];
  };
  const columns = [
    { title: "Job", cell: (job) => job.name ?? job.id },
    { title: "State", cell: (job) => badge(job.state) },
    { title: "Progress", cell: progressOf },
    { title: "Method", cell: (job) => job.method ?? job.kind, wideOnly: true },
    { title: "Device", cell: (job) => [job.device].flat().join(", "), wideOnly: true },
    { title: "Actions", cell: actions },
  ];
  return table(columns, "No jobs yet. Drop a table above to start one.");
}

function fitsTable() {
  const columns = [
    { title: "Fit", cell: (fit) => linkToFit(fit.id, format.title(fit)) },
    { title: "Predicts", cell: (fit) => fit.targets?.join(", ") ?? "Many targets" },
    { title: "Verdict", cell: (fit) => badge(fit.diagnostics.verdict) },
    { title: "Rows", cell: (fit) => format.count(fit.rows), wideOnly: true },
    { title: "Made", cell: (fit) => format.time(fit.created), wideOnly: true },
  ];
  return table(columns, "No fits yet. Each job that succeeds leaves one here.");
}

function memoryOf(device) {
  if (!device.available) return el("span", { class: "quiet" }, device.reason);
  const { allocated_bytes: used, memory_bytes: all } = device;
  const bar = el("progress", { value: used / all, "aria-label": "Memory in use" });
  return [bar, `${format.bytes(used)} of ${format.bytes(all)}`];
}

function devicesTable() {
  return table([
    { title: "Device", cell: (device) => device.id },
    { title: "Name", cell: (device) => (device.available ? device.name : "Not available") },
    { title: "Memory", cell: memoryOf },
  ]);
}

/** The newest of a collection, with a button for older ones. */
function listing(kind, view, refresh, filter = "") {
  let limit = PAGE;
  const older = el("button", { hidden: true }, `Show older ${kind}`);
  older.onclick = () => {
    limit *= 4;
    refresh();
  };
  const load = async () => {
    const items = [];
    let next = null;
    do {
      const page = await get(`${kind}?limit=${Math.min(limit, 100)}${filter}${next ? `&after=${next}` : ""}`);
      items.push(...page.items);
      next = page.next;
    } while (next && items.length < limit);
    view.show(items);
    older.hidden = !next;
    return items;
  };
  return { elements: [view, older], load };
}

export function overviewPage() {
  document.title = "bnnd";
  const outage = el("div", { hidden: true });
  const refusal = el("div");

  const act = (job, verb) => fill(refusal, () => post(`jobs/${job.id}/${verb}`).then(refresh), "");
  const jobs = listing("jobs", jobsTable(act), refresh);
  const fits = listing("fits", fitsTable(), refresh, "&members=false");
  const devices = devicesTable();
  let timer;

  /** Shows the first error of an outage, or for null hides it. */
  function showOutage(error) {
    if (error && outage.hidden) outage.replaceChildren(failure(error));
    outage.hidden = !error;
  }

  async function refresh() {
    if (!outage.isConnected) return;
    let busy = false;
    try {
      busy = (await jobs.load()).some(isUnfinished);
      await fits.load();
      devices.show((await get("devices")).items);
      showOutage(null);
    } catch (error) {
      showOutage(error);
    }

    clearTimeout(timer);
    timer = setTimeout(refresh, busy ? BUSY_MILLISECONDS : IDLE_MILLISECONDS);
  }

  queueMicrotask(refresh);
  return [
    outage,
    newFit(refresh),
    card("Jobs", refusal, jobs.elements),
    card("Fits", fits.elements),
    card("Devices", devices),
  ];
}
