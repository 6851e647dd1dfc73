// Shows the page that the address names: #/ or #/fits/ID.
import { fitPage } from "./fit.js";
import { overviewPage } from "./overview.js";

const main = document.querySelector("main");

function route() {
  const [, fit] = location.hash.match(/^#\/fits\/([^/?]+)$/) ?? [];
  main.replaceChildren(...(fit ? fitPage(fit) : overviewPage()));
}

addEventListener("hashchange", () => {
  route();
  main.focus();
  scrollTo(0, 0);
});
route();
