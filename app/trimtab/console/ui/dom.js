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

/** Lists are flattened, and false, null and undefined are left out. */
export function fill(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== null && child !== undefined) content.append(child);
  }
  element.replaceChildren(content);
  return element;
}

/** `fill`, for what changes by itself: the keyboard keeps its place. */
export function refill(element, ...children) {
  const controls = () => [...element.querySelectorAll("a, button, input, select, [tabindex]")];
  const place = controls().indexOf(document.activeElement);
  fill(element, children);
  controls()[place]?.focus();
}
