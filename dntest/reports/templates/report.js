// The case browser. Its whole view lives in the address, as in #cases?show=broken&suite=test, so that it can be shared.
// Users' text reaches the page only as text nodes and attribute values.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const [heading, browser, controls, active, count, key, list, more, dialog] = ["cases", "browser", "controls", "filters-on", "count", "legend", "list", "more", "case"].map((id) => document.getElementById(id));
const [PAGE, STRIP] = [48, 6];
const STATES = ["right", "error", "newly broken", "newly fixed", "fewer mistakes", "worse", "the models disagree"];
const SHOWN = {
  broken: { title: "newly broken", states: [2, 5], noun: "newly broken case" },
  lost: { title: "worse in a class", states: [0, 1, 2, 3, 4, 5], noun: "case", more: " that got worse in a class" },
  fixed: { title: "newly fixed", states: [3, 4], noun: "newly fixed case" },
  errors: { title: "all errors", states: [1, 2, 4], noun: "error" },
  disagreements: { title: "disagreements", states: [6], noun: "unlabelled case", more: " on which the models disagree" },
  all: { title: "errors, changes and slices", states: [0, 1, 2, 3, 4, 5, 6], noun: "case" },
};
const defaults = { show: "errors", sort: "priority" };
let view = null;
let listed = [];
let isOpenedByLink = false;

function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const setting = (name, from = view) => from.get(name) ?? defaults[name];
const caseKey = (one) => `${data.suites[one.suite]}:${one.id}`;
const digits = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${digits(number)} ${noun}${number === 1 ? "" : "s"}`;
const labelsOf = (from) => {
  const suites = from.has("suite") ? data.suites.filter((suite) => suite === from.get("suite")) : data.suites;
  return ["labelled", "cases"].map((part) => suites.reduce((sum, suite) => sum + data.totals[suite][part], 0));
};

// Without a label nothing is right or wrong, so such a suite shows where the models disagree.
function viewOf(hash) {
  const found = new URLSearchParams(hash.startsWith("#cases?") ? hash.slice("#cases?".length) : "");
  if (!Object.hasOwn(SHOWN, setting("show", found))) found.delete("show");
  const isCompared = Object.keys(data.disagreements).some((suite) => suite === (found.get("suite") ?? suite));
  if (isCompared && !labelsOf(found)[0]) found.set("show", "disagreements");
  return found;
}

function address(changes, from = view) {
  const next = new URLSearchParams(from);
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `#cases?${next}`;
}

// Where a case holds several classes, each has a state of its own, and the chosen class's stands for the case.
const isByClass = (from) => data.hasSeveralClasses && from.has("class");
function asSeen(one, from) {
  const index = isByClass(from) ? data.classes.indexOf(from.get("class")) : -1;
  return index < 0 ? one : { ...one, class: index, state: one.classes[index] };
}

// Each condition is the key of a case that it reads, and a test of that key's value.
function conditions(from) {
  const found = [["state", (state) => SHOWN[setting("show", from)].states.includes(state)]];
  if (setting("show", from) === "lost") found.push(isByClass(from) ? ["state", (state) => SHOWN.broken.states.includes(state)] : ["lost", Boolean]);
  const names = { suite: data.suites, class: data.classes, predicted: data.predicted, ...data.metadata };
  for (const [name, values] of Object.entries(names)) {
    if (from.has(name)) found.push([name, (index) => values[index] === from.get(name)]);
  }
  if (from.has("slice")) {
    const bit = data.subsets.findIndex(([name]) => name === from.get("slice"));
    found.push(["subsets", (bits) => bit >= 0 && (bits >> bit) & 1]);
  }
  return found;
}

// The number of such cases in the whole run, or null if the page has no table for this combination.
function total(from) {
  const wanted = conditions(from);
  const table = data.counts.find(({ keys }) => wanted.every(([name]) => keys.includes(name)));
  if (data.hasSeveralClasses && !from.has("class") && table?.keys.includes("class")) wanted.push(["class", (index) => index < 0]);
  const meets = (row) => wanted.every(([name, test]) => test(row[table.keys.indexOf(name)]));
  return table ? table.rows.filter(meets).reduce((sum, row) => sum + row.at(-1), 0) : null;
}

// Cases made from a source that is listed already go last, so that the first screen shows different inputs.
function casesOf(from) {
  const wanted = conditions(from);
  const cases = data.cases.map((one) => asSeen(one, from)).filter((one) => wanted.every(([name, test]) => test(one[name])));
  const by = setting("sort", from) === "change" ? "change" : "priority";
  const value = (one) => (by === "change" && setting("show", from) === "fixed" ? -one[by] : one[by]);
  const seen = new Set();
  const isFirst = (one) => !seen.has(one.source) && seen.add(one.source);
  const [first, repeated] = [[], []];
  for (const one of cases.sort((a, b) => value(b) - value(a))) (isFirst(one) ? first : repeated).push(one);
  return [...first, ...repeated];
}

function figure({ uri, layer, pieces, caption }, text) {
  const words = (pieces ?? []).map(([piece, shade]) => (shade ? element("mark", { class: `shade${shade}` }, piece) : piece));
  let content = uri ? element("img", { src: data.images[uri], alt: caption }) : element("p", { class: "text" }, ...words);
  if (layer) content = element("span", { class: "layers" }, content, element("img", { src: layer, alt: "" }));
  return element("figure", {}, content, text ? element("figcaption", {}, text) : "");
}

function legend(pictures) {
  const classes = [...new Set(pictures.flatMap((picture) => picture?.classes ?? []))].sort((a, b) => a - b);
  const swatch = (index) => element("i", { style: `background: ${data.colours[index % data.colours.length]}` });
  return classes.map((index) => element("span", {}, swatch(index), data.classes[index]));
}

// What was lost, if that is drawn; or else what this model found, or the input.
const thumbnail = ({ pictures }) => pictures.find(({ caption }) => /^(lost|tested)/.test(caption)) ?? pictures[0];
const stateOf = (one) => STATES[one.state] + (data.hasSeveralClasses && one.class >= 0 ? ` in ${data.classes[one.class]}` : "");

function tile(one) {
  const hasMaps = one.pictures.some(({ caption }) => caption.startsWith("heat map"));
  const picture = thumbnail(one);
  return element(
    "a",
    { class: "tile", href: address({ case: caseKey(one) }) },
    element("div", { class: "pictures" }, picture ? figure(picture, picture.layer && picture.caption) : ""),
    element("div", {}, one.description),
    element("small", {}, `${data.suites[one.suite]} · ${stateOf(one)}${hasMaps ? " · has heat maps" : ""}`),
  );
}

function fillStrip(place) {
  const from = viewOf(place.dataset.cases);
  const cases = casesOf(from).filter(thumbnail).slice(0, STRIP);
  const link = (one) => element("a", { href: address({ case: caseKey(one) }, from) }, figure(thumbnail(one), one.description));
  if (cases.length) place.append(element("div", { class: "strip" }, ...cases.map(link)), element("p", { class: "legend" }, ...legend(cases.map(thumbnail))));
}

function showMore() {
  const added = listed.slice(list.children.length, list.children.length + PAGE).map(tile);
  list.append(...added);
  key.replaceChildren(...legend(listed.slice(0, list.children.length).map(thumbnail)));
  more.hidden = list.children.length >= listed.length;
  return added;
}

function showCount() {
  const [all, show, [labelled, cases]] = [total(view), setting("show"), labelsOf(view)];
  const counted = plural(all ?? listed.length, SHOWN[show].noun) + (SHOWN[show].more ?? "") + (isByClass(view) ? `, judged by ${view.get("class")} alone` : "");
  const rest = "cases.parquet has them all.";
  if (cases && !labelled && show !== "disagreements") count.textContent = "No case here has a label, so none was judged.";
  else if (["broken", "lost", "fixed"].includes(show) && view.has("suite") && cases && !data.compared.includes(view.get("suite"))) {
    count.textContent = "The two models did not get the same cases in this suite, so none is newly broken or fixed.";
  } else {
    if (all === null) count.textContent = `${counted} in this page's sample. ${rest}`;
    else if (all > listed.length) count.textContent = `${counted}. This page holds a sample of ${digits(listed.length)}, and ${rest}`;
    else count.textContent = `${counted}.`;
    if (labelled < cases) count.append(labelled ? ` Only ${digits(labelled)} of ${digits(cases)} cases have a label.` : " No case here has a label, so none was judged.");
  }
  const other = ["lost", "errors", "disagreements", "all"].find((name) => !listed.length && name !== show && total(viewOf(address({ show: name }))));
  if (other) count.append(" ", element("a", { href: address({ show: other, case: "" }) }, `Show: ${SHOWN[other].title}`));
}

// A menu cuts a long name off, so each filter is also written out.
function showFilters() {
  const chosen = [...controls.elements].filter(({ name }) => view.has(name) && !Object.hasOwn(defaults, name));
  const chips = chosen.map((select) => {
    const text = `${select.getAttribute("aria-label")}: ${select.selectedOptions[0]?.text ?? view.get(select.name)}`;
    return element("a", { class: "chip", href: address({ [select.name]: "", case: "" }), "aria-label": `Remove ${text}` }, `${text} ×`);
  });
  const cleared = address(Object.fromEntries([...chosen, { name: "case" }].map(({ name }) => [name, ""])));
  active.replaceChildren(...chips, ...(chips.length ? [element("a", { href: cleared }, "Clear all filters")] : []));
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

function showCase() {
  const found = data.cases.find((other) => caseKey(other) === view.get("case"));
  if (!found) {
    if (view.has("case")) count.append(" The case that the address names is not in this page's sample.");
    return dialog.close();
  }
  const place = listed.findIndex((other) => caseKey(other) === view.get("case"));
  const one = listed[place] ?? found;
  const button = (text, onclick, disabled) => Object.assign(element("button", { type: "button" }, text), { onclick, disabled });
  const step = (text, next) => button(text, () => location.replace(address({ case: caseKey(next) })), !next);
  const buttons = [step("← Previous", listed[place - 1]), step("Next →", listed[place + 1]), button("Close", () => dialog.close(), false)];
  const purposes = { replay: data.compared.length ? "Run it through both models again: " : "Run it through the model again: ", pin: "Keep it, to test every later model on it: " };
  const commands = Object.entries(data.commands).filter(([name]) => name !== "pin" || SHOWN.errors.states.includes(found.state));
  const focused = buttons[[...dialog.querySelectorAll("nav button")].indexOf(document.activeElement)];
  const hasMaps = one.pictures.some(({ caption }) => caption.startsWith("heat map"));
  dialog.replaceChildren(
    element("nav", {}, element("small", {}, place < 0 ? "" : `${place + 1} of ${digits(listed.length)}`), ...buttons),
    element("h3", {}, one.description),
    element("p", { class: "hint" }, `${data.suites[one.suite]} · ${stateOf(one)} · `, element("code", {}, one.id)),
    element("p", { class: "legend" }, ...legend(one.pictures)),
    element("div", { class: "pictures" }, ...one.pictures.map((picture) => figure(picture, picture.caption))),
    element("p", { class: "hint" }, hasMaps ? `In a heat map, ${one.pictures[0].uri ? "bright areas" : "marked words"} supported the prediction.` : ""),
    element("ul", {}, ...one.details.map((detail) => element("li", {}, detail))),
    ...commands.map(([name, start]) => {
      const command = element("span", { class: "command" }, element("code", {}, `${start} ${one.id}`));
      return element("p", {}, purposes[name], addCopyButton(command));
    }),
  );
  if (!dialog.open) dialog.showModal();
  (focused && !focused.disabled ? focused : buttons[2]).focus();
}

function addControl(name, title, options, hasAny = true) {
  if (!options.length) return;
  const choices = [...(hasAny ? [["", "any"]] : []), ...options].map(([value, text]) => element("option", { value }, text));
  const select = element("select", { name, "aria-label": title }, ...choices);
  select.onchange = () => (location.hash = address({ [name]: select.value, case: "" }));
  controls.append(element("label", {}, title, select));
}

// The address alone says what is shown. So Back undoes a filter, and an address without any shows every case.
function follow(event) {
  const [before, isForCases] = [view, location.hash.startsWith("#cases?")];
  const isInside = browser.contains(document.activeElement);
  view = viewOf(location.hash);
  for (const select of controls.elements) select.value = setting(select.name) ?? "";
  if (!before || address({ case: "" }, before) !== address({ case: "" })) {
    listed = casesOf(view);
    list.replaceChildren();
    showMore();
    showCount();
    showFilters();
  }
  // Opening or closing a case leaves the page where it is. A chip that was used has gone, and so needs a new focus.
  if (isForCases && !(event && (view.has("case") || before.has("case")))) {
    if (!event || !isInside) heading.scrollIntoView();
    if (!event || !browser.contains(document.activeElement)) heading.focus({ preventScroll: true });
  }
  showCase();
}

defaults.show = ["broken", "lost", "disagreements"].find((show) => casesOf(new URLSearchParams({ show })).length) ?? "errors";
const plain = (names) => names.map((name) => [name, name]);
const isOffered = { broken: data.compared.length, lost: data.hasSeveralClasses && data.compared.length, fixed: data.compared.length, disagreements: Object.keys(data.disagreements).length };
addControl("show", "Show", Object.entries(SHOWN).filter(([name]) => isOffered[name] ?? true).map(([name, { title }]) => [name, title]), false);
addControl("suite", "Suite", plain(data.suites));
addControl("class", data.hasSeveralClasses ? "Class" : "True class", plain(data.classes));
addControl("predicted", "Predicted", plain(data.predicted));
addControl("slice", "Slice", data.subsets);
for (const [column, values] of Object.entries(data.metadata)) addControl(column, column.slice("meta.".length), plain(values));
addControl("sort", "Sort by", [["priority", "priority"], ["change", data.compared.length ? "largest change" : "most wrong"]], false);

more.onclick = () => showMore()[0]?.focus();
dialog.onclose = () => {
  if (dialog.open || !view.has("case")) return;
  // A link that opened it added a step to the history, which closing it takes back.
  if (isOpenedByLink) history.back();
  else location.replace(address({ case: "" }));
  isOpenedByLink = false;
};
dialog.addEventListener("keydown", (event) => {
  if (!event.altKey) dialog.querySelectorAll("nav button")[["ArrowLeft", "ArrowRight"].indexOf(event.key)]?.click();
});
document.addEventListener("click", ({ target }) => {
  const hash = target.closest("a")?.hash;
  if (!hash?.startsWith("#cases?")) return;
  isOpenedByLink = viewOf(hash).has("case") && hash !== location.hash;
  // A link to the view that is shown already changes no address, and must still lead there.
  if (hash === location.hash) follow();
});
document.querySelectorAll("[data-cases]").forEach(fillStrip);
document.querySelectorAll(".command").forEach(addCopyButton);
document.documentElement.classList.add("scripts");
addEventListener("hashchange", follow);
follow();
