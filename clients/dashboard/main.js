// Shows the page that the address names: #/, #/fits/ID or #/sweeps/ID.
import { fitPage } from "./fit.js";
import { overviewPage } from "./overview.js";
import { sweepPage } from "./sweep.js";

const PAGES = { fits: fitPage, sweeps: sweepPage };
const main = document.querySelector("main");

function route() {
  const [, kind, id] = location.hash.match(/^#\/(fits|sweeps)\/([^/?]+)$/) ?? [];
  main.replaceChildren(...(kind ? PAGES[kind](id) : overviewPage()));
}

addEventListener("hashchange", () => {
  route();
  main.focus();
  scrollTo(0, 0);
});
route();
