// Builds elements, and brings the page up to date with them. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "g", "rect", "line", "circle", "polyline", "title"]);
// Control characters, and those that could make text read in another order than it has.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

export const plain = (text) => String(text).replace(UNSAFE, "\ufffd");

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);
const asNode = (child) => (child instanceof Node ? child : document.createTextNode(plain(child)));

/** `h("p.quiet", {title: "..."}, "text", [more])`. `key` gives an element an identity across updates. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || HANDLERS.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(asNode(child));
  return element;
}

/** Changes only what differs, so that focus, selection and scrolling outlast an update. */
export function patch(parent, ...children) {
  const wanted = present(children).map(asNode);
  const unused = [...parent.childNodes];
  const kept = wanted.map((fresh) => {
    const index = unused.findIndex((old) => isSame(old, fresh));
    return index < 0 ? fresh : update(unused.splice(index, 1)[0], fresh);
  });
  for (const old of unused) old.remove();
  kept.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

const isSame = (old, fresh) => old.nodeName === fresh.nodeName && old.key === fresh.key;

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  const inUse = old === document.activeElement;
  const { value, checked } = fresh;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value: text } of fresh.attributes) {
    if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
  if (old.type === "checkbox") old.checked = checked;
  if (old.matches("input, select") && !inUse && old.value !== value) old.value = value;
  return old;
}
