// Form controls that keep their value in an object, so that a view finds it again when it is next shown.

import { h } from "./dom.js";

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
    state[name] = element.type === "number" ? element.valueAsNumber : element.value;
  });
  return element;
}

export const input = (state, name, properties) => bound("input", state, name, properties);
export const textarea = (state, name, properties) => bound("textarea", state, name, properties);

export function number(state, name, properties) {
  return input(state, name, { type: "number", required: true, ...properties });
}

/** Each option is a value, or a value and its label. One that has gone gives way to the first. */
export function select(state, name, options, properties) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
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

/** One for each name. `chosen` is a Set. */
export function checkboxes(names, chosen) {
  for (const name of chosen) if (!names.includes(name)) chosen.delete(name);
  const one = (name) =>
    checkbox(name, chosen.has(name), (on) => (on ? chosen.add(name) : chosen.delete(name)));
  return h("div.checks", names.map(one));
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
