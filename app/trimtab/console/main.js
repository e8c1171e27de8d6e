// Shows the view that the address names, once the server has let us in.

import { accessOf, keyForm } from "./access.js";
import { Api, key } from "./api.js";
import { auditView } from "./audits/audit.js";
import { auditsView } from "./audits/audits.js";
import { conceptView } from "./concepts/concept.js";
import { conceptsView } from "./concepts/concepts.js";
import { showCorrections } from "./concepts/corrections.js";
import { labellingListView, labellingView } from "./concepts/labelling.js";
import { detectView } from "./detect.js";
import { forgetViews, memory } from "./memory.js";
import { playgroundView } from "./playground/playground.js";
import { policiesView } from "./policies/policies.js";
import { policyView } from "./policies/policy.js";
import { reviewView } from "./review/review.js";
import { scanView } from "./scans/scan.js";
import { scansView } from "./scans/scans.js";
import { button } from "./ui/controls.js";
import { mayLeave } from "./ui/edits.js";
import { fill, h } from "./ui/dom.js";
import { attempt } from "./ui/runs.js";
import { empty, heading } from "./ui/widgets.js";

const noWriter = ({ info }) =>
  !info.writes && !info.upstream && "This server has no model that writes. It can still detect and scan.";
const noModel = ({ info }) => info.model === "none" && !info.upstream && "This server has no model to audit.";
const pinned = ({ access }) => access.pinned && "This key is pinned to a policy. Enter another to see this.";
const noOverseer = (context) =>
  pinned(context) ||
  (!context.access.manages && "This holds users' texts, so it needs a key with the scope manage.");

/** `list` is a view's page and `one` an item's. `lack` says why this server or key cannot offer it. */
const VIEWS = new Map([
  ["playground", { title: "Playground", list: playgroundView, lack: noWriter }],
  ["concepts", { title: "Concepts", list: conceptsView, one: conceptView }],
  ["label", { title: "Label", list: labellingListView, one: labellingView, lack: noOverseer }],
  ["detect", { title: "Detect", list: detectView }],
  ["policies", { title: "Policies", list: policiesView, one: policyView }],
  ["scans", { title: "Scans", list: scansView, one: scanView, lack: noOverseer }],
  ["review", { title: "Review", list: reviewView, lack: noOverseer }],
  ["audits", { title: "Audits", list: auditsView, one: auditView, lack: (it) => noModel(it) || pinned(it) }],
]);
const main = document.querySelector("main");
let leaving = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
}

async function show(event) {
  leave();
  const api = new Api(leaving.signal, askForKey);
  const open = async () => {
    if (!key.get() && (await api.fetch("GET", "health/live")).response.headers.has("WWW-Authenticate"))
      return keyForm(null, () => show(true));
    const info = await api.get("info");
    const context = { api, info, memory, access: await accessOf(api, info), reload: () => show(true) };
    const [asked, item = ""] = location.hash.slice(1).split("/");
    const writes = info.writes || context.access.pinned?.upstream_model;
    const name = VIEWS.has(asked) ? asked : writes ? "playground" : "detect";
    const { title, list, one, lack } = VIEWS.get(name);
    showFrame(context, name);
    if (lack?.(context)) return [heading(title), empty("Not available here", lack(context))];
    return one && /^\w[\w.@-]*$/.test(item) ? one(context, item) : list(context);
  };
  const place = h("div.view");
  fill(main, place);
  await attempt(place, "Loading…", open, show);
  if (event) place.querySelector("h1")?.focus();
}

function showFrame(context, current) {
  const { info } = context;
  const forget = () => {
    key.forget();
    forgetViews();
    location.reload();
  };
  const link = ([name, { title, lack }]) =>
    !lack?.(context) && h("a", { href: `#${name}`, "aria-current": name === current && "page" }, title);
  document.title = `${VIEWS.get(current).title} · Trimtab`;
  fill(document.querySelector("header nav"), [...VIEWS].map(link));
  fill(
    document.querySelector("#server"),
    h(
      "span.model",
      { title: `On ${info.device} in ${info.dtype}` },
      info.model === "none" ? info.reader : info.model,
    ),
    info.key && button(`Forget key ${info.key.name}`, forget, { className: "plain" }),
  );
  showCorrections(context);
}

function askForKey(refusal) {
  const tried = key.get();
  key.forget();
  if (tried) forgetViews(); // the next key may be someone else's
  leave();
  fill(document.querySelector("#corrections"));
  fill(
    main,
    h(
      "div.view",
      keyForm(tried && refusal, () => show(true)),
    ),
  );
  main.querySelector("input").focus();
}

addEventListener("hashchange", (event) => mayLeave(event) && show(event));
show();
