// Elements are built here and nowhere else. A string becomes a text node, so nobody's text is ever markup.

/** `h("p.hint", { onclick }, "text")`. Names with a hyphen, and `role`, are attributes; the rest are properties. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const { style = {}, ...properties } = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes);
  fill(element, rest);
  for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (name.includes("-") || name === "role") element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

const CONTROLS = "a, button, input, select, textarea, [tabindex]";
/** For an element that holds the focus while it is loading, which of its controls had it before. */
const places = new WeakMap();

/** Lists are flattened, and false, null and undefined are left out. The keyboard keeps its place. */
export function fill(element, ...children) {
  const active = document.activeElement;
  const within = element !== active && element.contains(active);
  if (within) places.set(element, [...element.querySelectorAll(CONTROLS)].indexOf(active));
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== null && child !== undefined) content.append(child);
  }
  element.replaceChildren(content);
  const control = () => element.querySelectorAll(CONTROLS)[places.get(element)];
  if (within) keepFocus(control(), element);
  else if (element === active) control()?.focus({ preventScroll: true });
  return element;
}

/** Focuses the first of these that takes it, or else the view's heading, unless something has the focus. */
export function keepFocus(...elements) {
  for (const element of [...elements, document.querySelector("h1")]) {
    if (document.activeElement !== document.body) return;
    if (element && !element.matches(CONTROLS)) element.tabIndex = -1;
    element?.focus({ preventScroll: true });
  }
}
