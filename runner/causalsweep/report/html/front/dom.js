// Builds elements. Text from a run only ever enters the page as text nodes and attribute values.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value || value === 0) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const fill = (element, ...children) => element.replaceChildren(...present(children));
const byId = (id) => document.getElementById(id);

const note = (...children) => html("p", { class: "note" }, children);
const button = (words, onclick, more = {}) =>
  html("button", { type: "button", onclick, ...more }, words);
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// What stands between backticks is code, and an interval with its test steps back.
function sentence(text) {
  const quietened = (words) =>
    words
      .split(/(\((?:95%|no) interval[^)]*\))/)
      .map((part, i) => (i % 2 ? html("small", {}, part) : part));
  return text.split("`").map((part, i) => (i % 2 ? html("code", {}, part) : quietened(part)));
}

const bullets = (lines, attributes = {}) =>
  lines.length > 0 &&
  html(
    "ul",
    attributes,
    lines.map((line) => html("li", {}, sentence(line))),
  );

function bar(share) {
  const inner = html("i", {});
  inner.style.width = `${100 * share}%`;
  return html("span", { class: "bar", "aria-hidden": "true" }, inner);
}

const unfolded = new Set();

// Its content is made when it is first opened. It stays open when the page is drawn again.
function folded(key, summary, content, open = false) {
  const title = html("summary", { "data-keep": `folded ${key}` }, summary);
  const made = html("details", { open: open || unfolded.has(key) }, title);
  const complete = () =>
    made.open && made.children.length === 1 && made.append(...present([content()]));
  made.ontoggle = () => {
    unfolded[made.open ? "add" : "delete"](key);
    complete();
  };
  complete();
  return made;
}

// Fills an element again, and keeps the focus and the scrolling of what is in it.
function refill(element, ...children) {
  const kept = () => [...element.querySelectorAll("[data-keep]")];
  const before = new Map(kept().map((one) => [one.dataset.keep, [one.scrollLeft, one.scrollTop]]));
  const focused = document.activeElement;
  const { selectionStart, selectionEnd } = focused;
  fill(element, children);
  for (const one of kept()) {
    if (before.has(one.dataset.keep)) one.scrollTo(...before.get(one.dataset.keep));
    if (one.dataset.keep !== focused.dataset.keep) continue;
    one.focus({ preventScroll: true });
    one.setSelectionRange?.(selectionStart, selectionEnd);
  }
}

function complain(error) {
  byId("trouble").hidden = !error;
  byId("trouble").textContent = error?.message ?? "";
}
