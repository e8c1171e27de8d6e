// Shows the view that the address names, once the server has let us in.

import { Api, key } from "./api.js";
import { auditView } from "./audit.js";
import { auditsView } from "./audits.js";
import { conceptView } from "./concept.js";
import { conceptsView } from "./concepts.js";
import { button, field, form, input, submit } from "./controls.js";
import { detectView } from "./detect.js";
import { fill, h } from "./dom.js";
import { playgroundView } from "./playground.js";
import { attempt } from "./runs.js";
import { card, failure, heading, hint } from "./widgets.js";

const VIEWS = new Map([
  ["playground", [playgroundView]],
  ["concepts", [conceptsView, conceptView]],
  ["detect", [detectView]],
  ["audits", [auditsView, auditView]],
]);
const main = document.querySelector("main");
const memory = {};
let leaving = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
}

async function show(event) {
  leave();
  const [asked, item] = location.hash.slice(1).split("/");
  const name = VIEWS.has(asked) ? asked : "playground";
  const [list, one] = VIEWS.get(name);
  for (const link of document.querySelectorAll("header nav a")) {
    link.setAttribute("aria-current", link.hash === `#${name}` ? "page" : "false");
    if (link.hash === `#${name}`) document.title = `${link.textContent} · Trimtab`;
  }
  const api = new Api(leaving.signal, askForKey);
  const open = async () => {
    if (!key.get() && (await api.fetch("GET", "health/live")).headers.has("WWW-Authenticate"))
      return keyForm();
    const info = await api.get("info");
    describeServer(info);
    const context = { api, info, memory, manages: info.key?.scope !== "use" };
    return one && /^\w[\w.@-]*$/.test(item ?? "") ? one(context, item) : list(context);
  };
  const place = h("div.view");
  fill(main, place);
  await attempt(place, "Loading…", open, show);
  if (event) place.querySelector("h1")?.focus();
}

function describeServer(info) {
  const forget = () => {
    key.forget();
    location.reload();
  };
  fill(
    document.querySelector("#server"),
    h(
      "span.model",
      { title: `On ${info.device} in ${info.dtype}` },
      info.model === "none" ? info.reader : info.model,
    ),
    info.key && button(`Forget key ${info.key.name}`, forget, { className: "plain" }),
  );
}

function askForKey(refusal) {
  const tried = key.get();
  key.forget();
  leave();
  fill(main, h("div.view", keyForm(tried && refusal)));
  main.querySelector("input").focus();
}

function keyForm(refusal) {
  const state = {};
  const enter = () => {
    key.set(state.secret.trim());
    show(true);
  };
  const secret = { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" };
  return h(
    "div.narrow",
    heading("This server needs a key"),
    card(
      null,
      form(
        enter,
        field("Key", input(state, "secret", secret), "It is kept in this tab until you close it"),
        submit("Continue"),
      ),
      refusal && failure(refusal),
      hint("To make one, run this on the server: ", h("code", "trimtab keys create NAME --scope manage")),
    ),
  );
}

addEventListener("hashchange", show);
show();
