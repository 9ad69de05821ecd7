// Elements. Strings only ever become text nodes, never markup.

function fill(node, { click = null, ...attributes }, children) {
  node.onclick = click;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const $ = (id) => document.getElementById(id);
const el = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show gives an element new content by changing only what differs. The nodes
// that stay keep their scroll position, their focus and the text selected in them.
const show = (id, ...children) => patchChildren($(id), el("div", {}, children));

// A node stands for the old one with its data-key, or else the next of its kind.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, wanted) {
  const spare = Map.groupBy([...parent.childNodes], identity);
  const nodes = [...wanted.childNodes].map((next) => {
    const old = spare.get(identity(next))?.shift();
    return old ? patch(old, next) : next;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
}

function patch(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = wanted.onclick;
  patchChildren(node, wanted);
  return node;
}

// keepingPlace restores what a browser forgets of a node that has moved, as a
// row does when it gets worse.
function keepingPlace(change) {
  const focused = document.activeElement;
  const scrolled = [...document.querySelectorAll(".scroll, .finding")].map((node) => [node, node.scrollLeft, node.scrollTop]);
  change();
  for (const [node, left, top] of scrolled) if (node.scrollLeft !== left || node.scrollTop !== top) node.scrollTo(left, top);
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}
