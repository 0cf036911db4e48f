// What has been decided. The corrections file is the record, and the browser keeps only changes to it.
"use strict";

const review = JSON.parse(document.getElementById("review").textContent);
const { classes, images } = review;
const DROPPED = null; // a label is this or a class's name, since a new class would change the numbers
for (const each of [...images, ...review.earlier]) each.label = classes[each.label] ?? DROPPED;

// A decision belongs to a picture's content. Copies share theirs, which then has a dash, and go by name too.
const idOf = ({ content, path }) => (/^c\w+$/.test(content) ? content : `${content} ${path}`);
const byPicture = (rows) => new Map(rows.map((row) => [idOf(row), row]));
const inFile = byPicture(review.earlier);
const known = byPicture([...images, ...review.earlier]);

// By picture, a row: {path, content, label, random}, with the `data` that it was made on and when it was
// `savedAt`. One that `isUnseen` was accepted in bulk. One that `isUndone` has the file's label, or none.
let changes = new Map();
let undoable = []; // for each action, the changes that it replaced
let rows = inFile; // those that a saved file would have

function fits(change) {
  const hasPicture = change.data === review.data || known.has(idOf(change));
  return hasPicture && (!change.label || classes.includes(change.label));
}

function applyChanges() {
  rows = new Map(inFile);
  for (const [id, change] of changes) {
    if (!fits(change)) continue;
    if (change.label === undefined) rows.delete(id);
    else rows.set(id, { ...inFile.get(id), ...change, path: (known.get(id) ?? change).path });
  }
}

function write(newRows) {
  for (const row of newRows) changes.set(idOf(row), { ...row, data: review.data, savedAt: undefined });
  applyChanges();
}

// Makes one action of some decisions, which are images under their new labels.
function record(decisions) {
  // An undoing is a change too, since the decision may have reached the file by then.
  const undone = ({ path, content }) => ({ path, content, ...inFile.get(idOf({ path, content })), isUndone: true });
  undoable.push(decisions.map((each) => changes.get(idOf(each)) ?? undone(each)));
  write(decisions.map(({ path, content, label, random, isUnseen }) => ({ path, content, label, random, isUnseen })));
}

// Returns the pictures of the action that it undid.
function takeBack() {
  const replaced = undoable.pop() ?? [];
  write(replaced);
  return replaced.map(idOf);
}

const isChanged = (id) => rows.has(id) && changes.has(id) && !changes.get(id).isUndone;
const isSaved = () => [...changes.values()].every((change) => change.savedAt || !fits(change));

// The browser's memory

function stored() {
  try {
    return JSON.parse(localStorage.getItem(review.storage));
  } catch {
    return null; // `store` says so if the browser keeps nothing
  }
}

function store(view) {
  const memory = { version: review.version, changes: [...changes.values()], undoable, view };
  try {
    localStorage.setItem(review.storage, JSON.stringify(memory));
    return true;
  } catch {
    return false;
  }
}

function restore(memory) {
  changes = byPicture(memory.changes ?? []);
  undoable = memory.undoable ?? [];
  applyChanges();
}

// Takes over from an earlier page, and returns a notice of each way in which the file differs from it.
// Once the file is written after a save, it speaks for all that was saved, and may have been edited since.
function takeOver(memory) {
  const differing = (memory.changes ?? []).filter((change) => change.label !== inFile.get(idOf(change))?.label);
  const isOutdated = (change) => change.savedAt <= review.written;
  const kept = differing.filter((change) => !isOutdated(change));
  restore({ changes: kept });
  const found = {
    "were saved, but the corrections file says otherwise, and it counts": differing.filter(isOutdated).filter(fits),
    "are newer than the corrections file. Save, and put the newest download in its place": kept.filter(fits),
    "fit no image here, since the data has changed, and are not saved": kept.filter((each) => !fits(each)),
  };
  return Object.entries(found)
    .filter(([, those]) => those.length)
    .map(([words, those]) => `${those.length.toLocaleString("en")} decision(s) ${words}.`);
}

// The saved file

function sampleSoFar() {
  // An image of the sample that was checked before is not offered again. It joins the sample once the
  // review gets as far as its place, or else the sample would lack just the hard images.
  const checked = new Map([...rows.values()].map((row) => [row.path, row]));
  const firstOpen = review.sample.findIndex((path) => !checked.has(path));
  const lastDrawn = review.sample.findLastIndex((path) => checked.get(path)?.random);
  const reached = review.sample.slice(0, firstOpen < 0 ? undefined : Math.max(firstOpen, lastDrawn));
  return { reached: new Set(reached), gaps: reached.filter((path) => !checked.has(path)) };
}

function cell(text) {
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const safe = /^'*[\s=+\-@]/.test(text) && !/^[-+][\d.]+$/.test(text) ? `'${text}` : text;
  return /[",;\t|\r\n]|\s$/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function savedFile() {
  const { reached } = sampleSoFar();
  const lines = [...rows].map(([id, row]) => [
    cell(row.path),
    row.label === DROPPED ? "-" : cell(row.label),
    row.random || inFile.get(id)?.random || reached.has(row.path) ? "random" : "ranked",
    row.content,
    ...review.further_columns.map((_, column) => cell(row.further?.[column] ?? "")),
  ]);
  const header = ["path", "label", "source", "content", ...review.further_columns.map(cell)];
  const text = [header, ...lines].map((line) => `${line.join(",")}\n`).join("");
  const mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : ""; // without it, Excel garbles letters beyond ASCII
  return new Blob([mark, text], { type: "text/csv" });
}

function markSaved() {
  for (const change of changes.values()) if (fits(change)) change.savedAt ??= Date.now();
}
