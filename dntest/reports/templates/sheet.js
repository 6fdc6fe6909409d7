// The labelling page. Answers stay in the browser's storage, and each save is a CSV that `dntest label` takes.
"use strict";
const element = (id) => document.getElementById(id);
const { sheet, command, version, words, isMarking, classes, gate } = JSON.parse(element("data").textContent);
const [tiles, typed] = [[...document.querySelectorAll(".tile")], element("typed")];
const choices = isMarking ? ["yes", "no"] : classes;
const ANSWERS_PER_STEP = 10;

// An answer is its two cells, `label` and `valid`. It is only ever replaced whole.
const [NONE, UNSURE, UNREAL] = [["", ""], ["", words.unsure], ["", "no"]];
const meaning = (choice) => (isMarking ? ["", choice] : [choice, ""]);
const same = (first, second) => first[0] === second[0] && first[1] === second[1];
const named = ([label, valid]) => label || (valid === words.unsure ? "cannot tell" : valid && !isMarking ? "no real input" : valid);

// Each case has its own entry, so that two tabs of one sheet lose nothing of each other's.
const unstored = new Map();
function recall(key, otherwise) {
  try {
    return unstored.get(key) ?? JSON.parse(localStorage.getItem(`dntest ${sheet} ${key}`)) ?? otherwise;
  } catch {
    return otherwise;
  }
}
function keep(key, value) {
  try {
    localStorage.setItem(`dntest ${sheet} ${key}`, JSON.stringify(value));
  } catch {
    unstored.set(key, value);
  }
}
const answers = () => tiles.map((_, index) => recall(`answer ${index}`, NONE));
const countOf = (given) => given.filter(named).length;
let place = recall("place", 0);
let isOverview = false;

// This repeats `Side.fortune` of sequential.py, and returns its highest logarithm. The last term sums all that follow.
function highestFortune({ guess, weights, limit, lowest }, values) {
  const { PRIOR_TERMS, PRIOR_GAP, VARIANCE_TERMS, PRIOR_VARIANCE, MAX_STAKE, TOLERANCE } = gate.constants;
  const weightsLeft = [...weights];
  for (let term = weights.length - 2; term >= 0; term--) weightsLeft[term] += weightsLeft[term + 1];
  let room = limit - sum(guess);
  const firstFair = room / weightsLeft[0];
  let [surprises, squares, fortune, highest] = [0, 0, 0, 0];
  for (let term = 0; term < values.length - 1; term++) {
    const [surprise, fair] = [(values[term] - guess[term]) / weights[term], room / weightsLeft[term]];
    const variance = (VARIANCE_TERMS * PRIOR_VARIANCE + squares) / (VARIANCE_TERMS + term);
    const hope = Math.max(0, firstFair + PRIOR_GAP * Math.sqrt(variance));
    const gap = (PRIOR_TERMS * hope + surprises) / (PRIOR_TERMS + term) - fair;
    const bet = Math.min(Math.max(gap / variance, 0), MAX_STAKE / Math.max(fair - lowest, TOLERANCE));
    fortune += Math.log1p(bet * (surprise - fair));
    highest = Math.max(highest, fortune);
    [room, surprises, squares] = [room - (values[term] - guess[term]), surprises + surprise, squares + surprise ** 2];
  }
  return highest;
}
const sum = (numbers) => numbers.reduce((total, one) => total + one, 0);

// How far the answers go towards either decision of the gate, which is made at 1.
function evidence(given) {
  const shares = gate.sides.map((side) => {
    const values = [...side.values];
    given.forEach((answer, pick) => {
      const label = classes.indexOf(answer[0]);
      if (same(answer, UNREAL) || gate.lacks.includes(label)) values[gate.rows[pick]] = side.unreal[pick];
      else if (label >= 0) values[gate.rows[pick]] = side.worths[pick][label] ?? 0;
    });
    const certainty = (sum(values) - sum(side.values)) / (side.limit - sum(side.values));
    return sum(values) > side.limit ? 1 : Math.max(Math.min(certainty, 0.99), highestFortune(side, values) / -Math.log(gate.risk));
  });
  return Math.max(...shares);
}

// The bar moves seldom, and never back. Otherwise it would show which model an answer favours.
function showProgress(given) {
  const [share, step] = [evidence(given), Math.floor(countOf(given) / ANSWERS_PER_STEP)];
  const [shownStep, tenths] = recall("progress", [-1, 0]);
  if (step > shownStep) keep("progress", [step, Math.max(tenths, Math.min(9, Math.floor(10 * share)))]);
  Object.assign(element("progress"), { hidden: false, value: share >= 1 ? 10 : recall("progress")[1] });
  return share >= 1;
}

// The choices that the typed text could mean: the one that it spells, or else those that it begins, or is part of.
function matches() {
  const text = typed.value.trim();
  if (!choices) return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d\d?)?$/i.test(text) ? [text] : [];
  const [lower, is] = [text.toLowerCase(), (test) => choices.filter((choice) => test(choice.toLowerCase()))];
  const ways = [choices.filter((one) => one === text), is((one) => one === lower), is((one) => one.startsWith(lower))];
  return ways.find((found) => found.length) ?? is((one) => one.includes(lower));
}

const buttons = (choices ?? []).map((choice) =>
  Object.assign(document.createElement("button"), { type: "button", textContent: choice, onclick: () => give(meaning(choice)) }),
);

function show(message = "") {
  const given = answers();
  const [answer, count, isDecided] = [given[place], countOf(given), Boolean(gate) && showProgress(given)];
  const isSaved = JSON.stringify(given) === JSON.stringify(recall("save", {}).given);
  const notes = [message];
  if (isDecided) notes.unshift(`You can stop: these answers decide the gate.${isSaved ? "" : " Save them."}`);
  else if (count === tiles.length) notes.push(`All are answered${gate ? ", but the gate needs another sheet" : ""}.${isSaved ? "" : " Save them."}`);
  else if (gate && !message) notes.push("Work from the top. The page says when the gate is decided.");
  if (unstored.size) notes.push("This browser cannot keep answers, so save before you leave.");
  element("status").textContent = notes.join(" ").trim();
  element("count").textContent = `${count} of ${tiles.length} answered`;
  document.body.classList.toggle("decided", isDecided);
  [element("one").hidden, element("all").hidden, element("saved").hidden] = [isOverview, !isOverview, !isSaved];
  element("switch").textContent = isOverview ? "Continue" : "Overview";
  element("command").textContent = recall("save", {}).command ?? "";
  Object.assign(element("reset"), { textContent: "Clear all answers", disabled: !count, value: "" });
  if (isOverview) return tiles.forEach((tile, index) => (tile.querySelector("b").textContent = named(given[index])));

  element("stage").replaceChildren(tiles[place].querySelector(".input").cloneNode(true));
  element("caption").textContent = tiles[place].querySelector("small").textContent + (named(answer) && ` · your answer: ${named(answer)}`);
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", same(answer, meaning(choices[index]))));
  element("unsure").setAttribute("aria-pressed", same(answer, UNSURE));
  element("unreal").setAttribute("aria-pressed", same(answer, UNREAL));
  [element("back").disabled, element("next").disabled, element("clear").disabled] = [!place, place === tiles.length - 1, !named(answer)];
  // On a phone, the keyboard would hide the classes.
  if (matchMedia("(hover: hover)").matches) typed.focus();
}

// The list keeps its height while it is filtered, so that the picture and the buttons stay where they are.
function filter() {
  const [found, list] = [new Set(matches()), element("choices")];
  list.style.height = typed.value ? `${list.offsetHeight}px` : "";
  buttons.forEach((button, index) => (button.hidden = !found.has(choices[index])));
}

function go(index, message) {
  keep("place", (place = Math.max(0, Math.min(index, tiles.length - 1))));
  [typed.value, isOverview] = ["", false];
  filter();
  show(message);
}

function give(answer) {
  keep(`answer ${place}`, answer);
  const number = tiles[place].querySelector("small").textContent.split(" · ")[0];
  go(place + (answer !== NONE), `${number}: ${named(answer) || "cleared"}.`);
}

// A text that is typed but not entered is neither taken nor dropped in silence.
const unlessTyping = (action) => () => (typed.value.trim() ? show("Enter what you have typed, or erase it.") : action());

// A spreadsheet would run a cell that starts like a formula. dntest removes the apostrophe again.
const cell = (text) => `"${text.replace(/^(?='*(?![+-]?\d[\d.]*(e[+-]?\d+)?$)[=+\-@])/, "'").replaceAll('"', '""')}"`;

// Any earlier save may have been imported, so this one says what has been corrected or cleared since.
function save() {
  const [given, rows] = [answers(), ["case,label,valid,pick,version"]];
  let corrects = false;
  given.forEach((answer, index) => {
    const earlier = recall(`saved ${index}`, []).filter((one) => !same(one, answer));
    if (!named(answer) && !earlier.length) return;
    corrects ||= earlier.length > 0;
    if (named(answer)) keep(`saved ${index}`, [...earlier, answer]);
    const { case: id, pick } = tiles[index].dataset;
    rows.push([id, ...(named(answer) ? answer : ["", words.cleared]), pick, String(version)].map(cell).join(","));
  });
  if (rows.length === 1) return show("There is no answer to save yet.");
  const time = Math.max(Date.now(), recall("save", { time: 0 }).time + 1000);
  const file = `${sheet}-${new Date(time).toISOString().slice(0, 19).replace(/[-:]/g, "")}.csv`;
  const content = new Blob([[...rows, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: file }).click();
  keep("save", { time, given, command: `${command} ~/Downloads/${file}${corrects ? " --overwrite" : ""}` });
  isOverview = true;
  show();
  element("all").scrollTo(0, 0);
}

element("choices").append(...buttons);
tiles.forEach((tile, index) => (tile.onclick = () => go(index)));
const actions = {
  unsure: () => give(UNSURE),
  unreal: () => give(UNREAL),
  clear: () => give(NONE),
  back: unlessTyping(() => go(place - 1)),
  next: unlessTyping(() => go(place + 1)),
  save: unlessTyping(save),
  switch: unlessTyping(() => {
    isOverview = !isOverview;
    show();
  }),
  reset: ({ target }) => {
    if (!target.value) return void Object.assign(target, { textContent: "Press again to clear them all", value: "asked" });
    tiles.forEach((_, index) => keep(`answer ${index}`, NONE));
    keep("progress", [-1, 0]);
    go(0, "All answers are cleared.");
  },
};
for (const [id, action] of Object.entries(actions)) element(id).onclick = action;
typed.oninput = filter;
element("answer").onsubmit = (event) => {
  event.preventDefault();
  const found = matches();
  if (!typed.value.trim()) go(place + 1);
  else if (found.length === 1) give(meaning(found[0]));
  else show(found.length ? `It could be: ${found.slice(0, 8).join(", ")}.` : choices ? "No answer is like this." : "Type a number, such as 0.25.");
};
typed.onkeydown = (event) => {
  const withEnter = event.ctrlKey || event.metaKey ? actions.unsure : event.shiftKey && !isMarking && actions.unreal;
  const action = { Enter: withEnter, ArrowUp: actions.back, ArrowDown: actions.next }[event.key];
  if (event.isComposing || !action) return;
  event.preventDefault();
  if (!(event.repeat && event.key === "Enter")) action();
};
document.documentElement.classList.add("scripts");
addEventListener("storage", () => show());
const restored = countOf(answers());
go(place, restored ? `This browser kept ${restored} of your answers. The overview can clear them.` : "");
