// The labelling page. Answers stay in the browser's storage until they are saved as a CSV that `dntest label` takes.
"use strict";
const { key, file, version, isMarking, classes } = JSON.parse(document.getElementById("data").textContent);
const choices = isMarking ? ["yes", "no"] : classes;
const statusLine = document.getElementById("status");
const cards = [...document.querySelectorAll(".tile")].map((tile) => ({
  ...tile.dataset,
  text: tile.querySelector("[type=text]"),
  unreal: tile.querySelector("[type=checkbox]"),
}));
let isStored = true;

// The answers that a text could mean: the one that it spells, or else those that it begins.
function meanings(typed) {
  if (!choices) return /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(typed) ? [typed] : [];
  const [text, lower] = [typed.toLowerCase(), (choice) => choice.toLowerCase()];
  const tests = [(choice) => choice === typed, (choice) => lower(choice) === text, (choice) => lower(choice).startsWith(text)];
  return tests.map((test) => choices.filter(test)).find((found) => found.length) ?? [];
}

function answer({ text }) {
  const found = text.value.trim() ? meanings(text.value.trim()) : [""];
  return found.length === 1 ? found[0] : null;
}

function showStatus(card) {
  const done = cards.filter((one) => answer(one) || one.unreal?.checked).length;
  const unclear = cards.filter((one) => answer(one) === null);
  const parts = [`${done} of ${cards.length} done.`];
  for (const one of cards) one.text.setAttribute("aria-invalid", unclear.includes(one) && one !== card);
  if (unclear.includes(card)) {
    const found = meanings(card.text.value.trim());
    parts.push(found.length ? `It could be: ${found.slice(0, 8).join(", ")}.` : choices ? "No answer starts like this." : "This is no number.");
  } else if (unclear.length) parts.push(`${unclear.length} marked in red must be corrected before saving.`);
  if (!isStored) parts.push("This browser cannot keep answers, so save before you leave.");
  statusLine.textContent = parts.join(" ");
}

// Only the changed case is written, so that two tabs of one sheet lose nothing of each other's.
function store(card) {
  try {
    localStorage.setItem(`${key} ${card.case}`, JSON.stringify([card.text.value, card.unreal?.checked]));
  } catch {
    isStored = false;
  }
  showStatus(card);
}

function restore() {
  try {
    for (const card of cards) {
      const [typed, isUnreal] = JSON.parse(localStorage.getItem(`${key} ${card.case}`)) ?? ["", false];
      card.text.value = typed;
      if (card.unreal) card.unreal.checked = isUnreal;
    }
  } catch {
    isStored = false;
  }
  showStatus();
}

// A spreadsheet would run a cell that starts like a formula. dntest removes the apostrophe again.
const cell = (text) => `"${text.replace(/^(?='*(?![+-]?\d[\d.]*(e[+-]?\d+)?$)[=+\-@])/, "'").replaceAll('"', '""')}"`;

function save() {
  const unclear = cards.find((card) => answer(card) === null);
  showStatus();
  if (unclear) return unclear.text.focus();
  const rows = cards.map((card) => {
    const given = isMarking ? ["", answer(card)] : [answer(card), card.unreal?.checked ? "no" : ""];
    return [card.case, ...given, card.pick, String(version)].map(cell).join(",");
  });
  const content = new Blob([["case,label,valid,pick,version", ...rows, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: file }).click();
}

function move(index) {
  (cards[index]?.text ?? document.getElementById("save")).focus();
  cards[index]?.text.select();
  cards[index]?.text.parentElement.scrollIntoView({ block: "nearest" });
}

cards.forEach((card, index) => {
  card.text.oninput = () => store(card);
  if (card.unreal) card.unreal.onchange = () => store(card);
  card.text.onkeydown = (event) => {
    if (event.isComposing || !["Enter", "ArrowDown", "ArrowUp"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Enter") {
      if (answer(card) === null) return;
      card.text.value = answer(card);
      if (event.shiftKey && card.unreal) card.unreal.checked = !card.unreal.checked;
      store(card);
    }
    move(event.key === "ArrowUp" ? Math.max(0, index - 1) : index + 1);
  };
});
document.getElementById("save").onclick = save;
document.documentElement.classList.add("scripts");
addEventListener("storage", restore);
restore();
cards.find((card) => !card.text.value && !card.unreal?.checked)?.text.focus({ preventScroll: true });
