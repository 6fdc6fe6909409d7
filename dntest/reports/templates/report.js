// The case browser. Its whole view lives in the address, as in #cases?show=broken&suite=test, so that it can be shared.
// Users' text reaches the page only as text nodes and attribute values.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const [controls, count, list, more, dialog] = ["controls", "count", "list", "more", "case"].map((id) => document.getElementById(id));
const PAGE = 48;
const STATES = ["right", "error", "newly broken", "newly fixed", "fewer mistakes"];
const SHOWN = {
  broken: { title: "newly broken", states: [2], noun: "newly broken case" },
  fixed: { title: "newly fixed", states: [3, 4], noun: "newly fixed case" },
  errors: { title: "all errors", states: [1, 2, 4], noun: "error" },
  all: { title: "errors, changes and slices", states: [0, 1, 2, 3, 4], noun: "case" },
};
const defaults = { show: data.cases.some((one) => one.state === 2) ? "broken" : "errors", sort: "priority" };
let view = new URLSearchParams();
let listed = [];
let isOpenedFromList = false;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const setting = (key) => view.get(key) ?? defaults[key];
const caseKey = (one) => `${data.suites[one.suite]}:${one.id}`;
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function address(changes) {
  const next = new URLSearchParams(view);
  for (const [key, value] of Object.entries(changes)) value ? next.set(key, value) : next.delete(key);
  return `#cases?${next}`;
}

// Each condition is the key of a case that it reads, and a test of that key's value.
function conditions() {
  const found = [["state", (state) => SHOWN[setting("show")].states.includes(state)]];
  const named = (key, names) => view.has(key) && found.push([key, (index) => names[index] === view.get(key)]);
  named("suite", data.suites);
  named("class", data.classes);
  for (const [column, values] of Object.entries(data.metadata)) named(column, values);
  if (view.has("predicted")) found.push(["cell", (cell) => data.cells[cell]?.[1] === view.get("predicted")]);
  if (view.has("slice")) {
    const bit = data.subsets.findIndex(([key]) => key === view.get("slice"));
    found.push(["subsets", (bits) => bit >= 0 && (bits >> bit) & 1]);
  }
  return found;
}

// The number of such cases in the whole run, or null if the page has no table for this combination.
function total(wanted) {
  const table = data.counts.find(({ keys }) => wanted.every(([key]) => keys.includes(key)));
  const meets = (row) => wanted.every(([key, test]) => test(row[table.keys.indexOf(key)]));
  return table ? table.rows.filter(meets).reduce((sum, row) => sum + row.at(-1), 0) : null;
}

// Cases made from a source that is listed already go last, so that the first screen shows different inputs.
function sorted(cases) {
  const key = setting("sort") === "change" ? "change" : "priority";
  const value = (one) => (key === "change" && setting("show") === "fixed" ? -one[key] : one[key]);
  const seen = new Set();
  const isFirst = (one) => !seen.has(one.source) && seen.add(one.source);
  const [first, repeated] = [[], []];
  for (const one of [...cases].sort((a, b) => value(b) - value(a))) (isFirst(one) ? first : repeated).push(one);
  return [...first, ...repeated];
}

function figure(index, hasCaption) {
  const { caption, uri, pieces } = data.pictures[index];
  const words = (pieces ?? []).map(([piece, shade]) => (shade ? element("mark", { class: `shade${shade}` }, piece) : piece));
  const content = uri ? element("img", { src: uri, alt: caption }) : element("p", { class: "text" }, ...words);
  return element("figure", {}, content, hasCaption ? element("figcaption", {}, caption) : "");
}

function tile(one) {
  const first = one.pictures.find((index) => data.pictures[index].caption === "tested") ?? one.pictures[0];
  const hasMaps = one.pictures.some((index) => !["input", "source", "truth", "baseline", "tested"].includes(data.pictures[index].caption));
  return element(
    "a",
    { class: "tile", href: address({ case: caseKey(one) }) },
    element("div", { class: "pictures" }, first === undefined ? "" : figure(first, false)),
    element("div", {}, one.description),
    element("small", {}, `${data.suites[one.suite]} · ${STATES[one.state]}${hasMaps ? " · has maps" : ""}`),
  );
}

function showMore() {
  list.append(...listed.slice(list.children.length, list.children.length + PAGE).map(tile));
  more.hidden = list.children.length >= listed.length;
}

function showList() {
  const wanted = conditions();
  listed = sorted(data.cases.filter((one) => wanted.every(([key, test]) => test(one[key]))));
  const [all, { noun }] = [total(wanted), SHOWN[setting("show")]];
  const rest = "cases.parquet has them all.";
  if (all === null) count.textContent = `${plural(listed.length, noun)} in this page's sample. ${rest}`;
  else if (all > listed.length) count.textContent = `${plural(all, noun)}. This page holds a sample of ${listed.length.toLocaleString("en")}, and ${rest}`;
  else count.textContent = `${plural(all, noun)}.`;
  if (["broken", "fixed"].includes(setting("show")) && view.has("suite") && !data.compared.includes(view.get("suite"))) {
    count.append(" The two models did not get the same cases in this suite, so look at all its errors instead.");
  }
  list.replaceChildren();
  showMore();
}

function addCopyButton(command) {
  const [code, button] = [command.querySelector("code"), element("button", { type: "button" }, "Copy")];
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    const isCopied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
  };
  command.append(button);
  return command;
}

function step(by) {
  const next = listed[listed.findIndex((one) => caseKey(one) === view.get("case")) + by];
  if (next) location.replace(address({ case: caseKey(next) }));
}

function showCase() {
  const one = data.cases.find((other) => caseKey(other) === view.get("case"));
  if (!one) {
    if (view.has("case")) count.append(" The case that the address names is not in this page's sample.");
    return dialog.close();
  }
  const button = (text, onclick) => Object.assign(element("button", { type: "button" }, text), { onclick });
  const purposes = { replay: data.compared.length ? "Run it through both models again: " : "Run it through the model again: ", pin: "Keep it, to test every later model on it: " };
  const commands = Object.entries(data.commands).filter(([name]) => name !== "pin" || SHOWN.errors.states.includes(one.state));
  const focused = [...dialog.querySelectorAll("nav button")].indexOf(document.activeElement);
  dialog.replaceChildren(
    element("nav", {}, button("← Previous", () => step(-1)), button("Next →", () => step(1)), button("Close", () => dialog.close())),
    element("h3", {}, one.description),
    element("p", { class: "hint" }, `${data.suites[one.suite]} · ${STATES[one.state]} · `, element("code", {}, one.id)),
    element("div", { class: "pictures" }, ...one.pictures.map((index) => figure(index, true))),
    element("ul", {}, ...one.details.map((detail) => element("li", {}, detail))),
    ...commands.map(([name, start]) => {
      const command = element("span", { class: "command" }, element("code", {}, `${start} ${one.id}`));
      return element("p", {}, purposes[name], addCopyButton(command));
    }),
  );
  if (!dialog.open) dialog.showModal();
  dialog.querySelectorAll("nav button")[focused < 0 ? 2 : focused].focus();
}

function addControl(key, title, options, hasAny = true) {
  if (!options.length) return;
  const choices = [...(hasAny ? [["", "any"]] : []), ...options].map(([value, text]) => element("option", { value }, text));
  const select = element("select", { name: key, "aria-label": title }, ...choices);
  select.onchange = () => location.replace(address({ [key]: select.value, case: "" }));
  controls.append(element("label", {}, title, select));
}

function follow(event) {
  const query = (hash) => new URLSearchParams(hash.startsWith("#cases?") ? hash.slice("#cases?".length) : "");
  const withoutCase = (settings) => String(new URLSearchParams([...settings].filter(([key]) => key !== "case")));
  const isForCases = location.hash.startsWith("#cases?");
  if (event && !isForCases) {
    view.delete("case");
    return dialog.close();
  }
  const before = withoutCase(view);
  view = query(location.hash);
  if (!Object.hasOwn(SHOWN, setting("show"))) view.delete("show");
  for (const select of controls.elements) select.value = setting(select.name) ?? "";
  if (!event || before !== withoutCase(view)) showList();
  if (!dialog.open) isOpenedFromList = list.contains(document.activeElement) && view.has("case");
  const isInside = controls.contains(document.activeElement) || list.contains(document.activeElement) || dialog.open;
  if (isForCases && !isInside && !(event && view.has("case"))) {
    document.getElementById("cases").scrollIntoView();
    document.getElementById("cases").focus();
  }
  showCase();
}

const plain = (names) => names.map((name) => [name, name]);
const shows = Object.entries(SHOWN).filter(([key]) => data.compared.length || !["broken", "fixed"].includes(key));
addControl("show", "Show", shows.map(([key, { title }]) => [key, title]), false);
addControl("suite", "Suite", plain(data.suites));
addControl("class", "True class", plain(data.classes));
addControl("predicted", "Predicted, on the test data", plain([...new Set(data.cells.map((cell) => cell[1]))]));
addControl("slice", "Slice", data.subsets);
for (const [column, values] of Object.entries(data.metadata)) addControl(column, column.slice("meta.".length), plain(values));
addControl("sort", "Sort by", [["priority", "priority"], ["change", data.compared.length ? "largest change" : "most wrong"]], false);

more.onclick = showMore;
dialog.onclose = () => {
  if (dialog.open || !view.has("case")) return;
  view.delete("case");
  // Opening it from the list added a step to the history, which closing it takes back.
  if (isOpenedFromList) history.back();
  else history.replaceState(null, "", address({}));
};
dialog.addEventListener("keydown", ({ key }) => ["ArrowLeft", "ArrowRight"].includes(key) && step(key === "ArrowLeft" ? -1 : 1));
// A link to the view that is shown already changes no address, and must still lead there.
document.addEventListener("click", ({ target }) => {
  if (target.closest("a")?.hash === location.hash && location.hash.startsWith("#cases?")) follow();
});
document.querySelectorAll(".command").forEach(addCopyButton);
document.documentElement.classList.add("scripts");
addEventListener("hashchange", follow);
follow();
