// Shows the page that the address names: #/, #/fits/ID, #/sweeps/ID or #/compare/ID/ID.
import { comparePage } from "./compare.js";
import { fitPage } from "./fit.js";
import { overviewPage } from "./overview.js";
import { sweepPage } from "./sweep.js";

const PAGES = { fits: fitPage, sweeps: sweepPage, compare: comparePage };
const main = document.querySelector("main");

function route() {
  const [, kind, ids] = location.hash.match(/^#\/(fits|sweeps|compare)\/([^?]+)$/) ?? [];
  main.replaceChildren(...(kind ? PAGES[kind](...ids.split("/")) : overviewPage()));
}

addEventListener("hashchange", () => {
  route();
  main.focus();
  scrollTo(0, 0);
});
route();
