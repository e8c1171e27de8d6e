// Form controls that keep their value in an object, so that a view finds it again when it is next shown.

import { fill, h } from "./dom.js";

export const NAME = {
  required: true,
  maxLength: 64,
  pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]*",
  autocapitalize: "off",
};
export const NAME_HINT = "Letters, digits, and _ . - after the first";

export function field(label, control, hint) {
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

function bound(selector, state, name, properties = {}, ...children) {
  const element = h(selector, properties, ...children);
  element.value = state[name] ?? "";
  element.addEventListener("input", () => {
    state[name] = element.type !== "number" ? element.value : element.value ? element.valueAsNumber : null;
  });
  return element;
}

export const input = (state, name, properties) => bound("input", state, name, properties);
export const textarea = (state, name, properties) => bound("textarea", state, name, properties);

export function number(state, name, properties) {
  return input(state, name, { type: "number", required: true, ...properties });
}

const withLabels = (options) => options.map((option) => (Array.isArray(option) ? option : [option, option]));

/** Each option is a value, or a value and its label. One that has gone gives way to the first. */
export function select(state, name, options, properties) {
  const pairs = withLabels(options);
  if (!pairs.some(([value]) => value === state[name])) state[name] = pairs[0]?.[0];
  return bound(
    "select",
    state,
    name,
    properties,
    pairs.map(([value, label]) => h("option", { value }, label)),
  );
}

export function checkbox(label, checked, onChange) {
  const box = h("input", { type: "checkbox", checked, onchange: () => onChange(box.checked) });
  return h("label.check", box, label);
}

/** One for each option, as for `select`. `chosen` is the list of the ticked values. */
export function checkboxes(options, chosen) {
  const pairs = withLabels(options);
  const keep = (test) => chosen.splice(0, Infinity, ...pairs.map(([value]) => value).filter(test));
  keep((value) => chosen.includes(value));
  const one = ([own, label]) =>
    checkbox(label, chosen.includes(own), (on) =>
      keep((value) => (value === own ? on : chosen.includes(value))),
    );
  const place = h("div.checks");
  const setAll = (on) => {
    keep(() => on);
    draw();
    place.dispatchEvent(new Event("input", { bubbles: true }));
    place.dispatchEvent(new Event("change", { bubbles: true }));
  };
  const bulk = (label, on) => button(label, () => setAll(on), { className: "plain" });
  const draw = () =>
    fill(place, pairs.map(one), pairs.length > 2 && [bulk("Tick all", true), bulk("Untick all", false)]);
  return draw();
}

/** Buttons that each show another form. `panels` has each one's label, and the function that builds it. */
export function tabs(state, name, panels) {
  const place = h("div");
  const show = (wanted) => {
    const [label, build] = panels.find(([one]) => one === wanted) ?? panels[0];
    state[name] = label;
    for (const one of buttons) one.setAttribute("aria-pressed", one.textContent === label);
    fill(place, build());
  };
  const buttons = panels.map(([label]) => button(label, () => show(label)));
  show(state[name]);
  return [h("div.tabs", buttons), place];
}

export function button(label, onclick, properties) {
  return h("button", { type: "button", onclick, ...properties }, label);
}

export const submit = (label) => h("button.primary", label);

/** Ctrl-Enter sends it from a text area too. While the promise of `onSubmit` is open, it is not sent again. */
export function form(onSubmit, ...children) {
  const element = h("form", children);
  let sending = false;
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (sending) return;
    sending = true;
    await Promise.resolve(onSubmit()).finally(() => (sending = false));
  });
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat) element.requestSubmit();
  });
  return element;
}
