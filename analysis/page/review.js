// The review page. It draws one image at a time, so a key press costs the same however many there are.
// Names enter the page only as text nodes and attributes, never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const review = JSON.parse(byId("review").textContent);
const { classes, images } = review;
const DROPPED = -1;
const RECENT = 50; // the decisions from which the present share of errors is taken
const KINDS = {
  random: "Random sample",
  label: "Suspect label",
  near_duplicate: "Near-duplicate",
  leak: "Leak",
  outlier: "Of no class",
};
const FAULTS = new Set(["near_duplicate", "leak", "outlier"]);
const REASONS = {
  random: "Drawn at random, to measure the model, so no suggestion is shown. Decide each one, in order.",
  near_duplicate: "It is nearly the same as its twin. Drop it to keep only the twin.",
  leak: "Its twin is in the test set, which flatters the score. Drop it to keep only the twin.",
  outlier: "It is unlike the other images, and may belong to no class.",
};

// A decision belongs to a picture's content. Copies share theirs, which then has a dash, and go by name too.
const idOf = ({ content, path }) => (/^c\w+$/.test(content) ? content : `${content} ${path}`);
const byPicture = (rows) => new Map(rows.map((row) => [idOf(row), row]));
const earlier = byPicture(review.earlier);
const offered = byPicture(review.offers.map((offer) => images[offer.image]));
const faultOf = new Map(review.offers.filter((offer) => FAULTS.has(offer.kind)).map((each) => [each.image, each]));
let decisions = []; // {path, content, label, kind}, oldest first; the last one for a picture counts
let setAside = []; // unsaved decisions on other data, whose pictures this page does not offer
let latest = new Map();
let offers = review.offers; // those that pass the filters
let at = 0;
let isSaved = true;

const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const decisionOn = (offer) => latest.get(idOf(images[offer.image]));
const isError = (offer) => decisionOn(offer).label !== images[offer.image].label;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text) {
  Object.assign(byId("message"), { textContent: text, hidden: !text });
}

// Progress

function restore() {
  try {
    const stored = JSON.parse(localStorage.getItem(review.storage));
    if (!stored) return;
    // The corrections file wins, since it may have been edited after it was saved.
    [decisions, setAside] = [[], []];
    for (const each of stored.decisions.filter((each) => !earlier.has(idOf(each)))) {
      const image = each.data === review.data ? each : offered.get(each.content);
      const label = each.class === null ? DROPPED : classes.indexOf(each.class);
      const fits = image && (each.class === null || label >= 0);
      if (fits) decisions.push({ path: image.path, content: image.content, label, kind: each.kind });
      else if (!stored.isSaved) setAside.push(each);
    }
    isSaved = stored.isSaved || !(decisions.length || setAside.length);
    latest = byPicture(decisions);
    const missing = byPicture(setAside).size;
    if (missing) say(`The data has changed. ${count(missing)} decision(s) fit no image here, and are not saved.`);
    return stored;
  } catch {
    // `remember` says so if the browser keeps nothing.
  }
}

function remember() {
  const filters = { kind: byId("kind").value, class: byId("class").value };
  // A class is kept by its name, since a new class changes the numbers.
  const own = decisions.map(({ label, ...each }) => ({ ...each, class: classes[label] ?? null, data: review.data }));
  try {
    localStorage.setItem(review.storage, JSON.stringify({ decisions: [...setAside, ...own], isSaved, filters }));
  } catch {
    say("This browser does not keep your progress. Save the file before you close or reload the page.");
  }
}

function changed() {
  latest = byPicture(decisions);
  isSaved = false;
  say("");
  remember();
}

function decide(label) {
  const offer = offers[at];
  if (!offer) return;
  const { path, content } = images[offer.image];
  decisions.push({ path, content, label, kind: offer.kind });
  changed();
  const next = offers.findIndex((each, place) => place > at && !decisionOn(each));
  const skipped = offers.findIndex((each) => !decisionOn(each));
  if (skipped < 0) say("Every image in this list is decided. Save the file, or choose another list.");
  else at = next < 0 ? skipped : next;
  draw();
}

function undo() {
  const last = decisions.pop();
  if (!last) return;
  changed();
  const isIt = (offer) => idOf(images[offer.image]) === idOf(last);
  if (!offers.some(isIt)) filter("", "");
  const exact = offers.findIndex((offer) => isIt(offer) && offer.kind === last.kind);
  at = Math.max(0, exact < 0 ? offers.findIndex(isIt) : exact);
  draw();
}

function keep() {
  if (offers[at]) decide(images[offers[at].image].label);
}

function suggestionFor(offer) {
  const image = images[offer.image];
  return image.suggested === image.label ? undefined : image.suggested;
}

function relabel() {
  const suggested = offers[at] && suggestionFor(offers[at]);
  if (suggested === undefined) byId("other").focus();
  else decide(suggested);
}

function relabelAsTyped() {
  const typed = byId("other").value;
  const simple = typed.trim().toLowerCase();
  const tests = [
    (name) => name === typed,
    (name) => name.toLowerCase() === simple,
    (name) => name.toLowerCase().startsWith(simple),
  ];
  const fitting = tests.map((test) => classes.filter(test)).find((names) => names.length) ?? [];
  if (fitting.length !== 1) return say(`${fitting.length ? "Several classes fit" : "No class fits"} "${typed}".`);
  byId("other").value = "";
  byId("other").blur();
  decide(classes.indexOf(fitting[0]));
}

function move(place) {
  at = Math.max(0, Math.min(offers.length - 1, place));
  draw();
}

function filter(kind, label) {
  // Part of the sample, picked by class, would no longer be random. So a class leaves all of it out.
  if (kind === "random") label = "";
  Object.assign(byId("class"), { value: label, disabled: kind === "random" });
  byId("kind").value = kind;
  const hasClass = (offer) => offer.kind !== "random" && images[offer.image].label === Number(label);
  offers = review.offers.filter((offer) => (!kind || offer.kind === kind) && (!label || hasClass(offer)));
  at = Math.max(0, offers.findIndex((offer) => !decisionOn(offer)));
}

// The saved file

function sampleSoFar() {
  // An image of the sample that was checked before is not offered again. It joins the sample once the
  // review gets as far as its place, or else the sample would lack just the hard images.
  const checked = new Set([...earlier.values(), ...decisions].map((row) => row.path));
  const drawn = new Set(decisions.filter((each) => each.kind === "random").map((each) => each.path));
  const firstOpen = review.sample.findIndex((path) => !checked.has(path));
  const lastDecided = review.sample.findLastIndex((path) => drawn.has(path));
  const reached = review.sample.slice(0, firstOpen < 0 ? undefined : Math.max(firstOpen, lastDecided));
  return { random: new Set([...reached, ...drawn]), gaps: reached.filter((path) => !checked.has(path)) };
}

function cell(text) {
  // An apostrophe keeps a spreadsheet from running the text as a formula.
  const safe = /^'*[\s=+\-@]/.test(text) && !/^[-+][\d.]+$/.test(text) ? `'${text}` : text;
  return /[",;\t|\r\n]|\s$/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function save() {
  const { random, gaps } = sampleSoFar();
  const rows = [...earlier.values(), ...latest.values()].map((row) => [
    cell(row.path),
    row.label === DROPPED ? "-" : cell(classes[row.label]),
    row.random || random.has(row.path) ? "random" : "ranked",
    row.content,
    ...review.further_columns.map((_, column) => cell(row.further?.[column] ?? "")),
  ]);
  const header = ["path", "label", "source", "content", ...review.further_columns.map(cell)];
  const text = [header, ...rows].map((row) => `${row.join(",")}\n`).join("");
  const mark = /[^\0-\x7f]/.test(text) ? "\ufeff" : ""; // without it, Excel garbles letters beyond ASCII
  const href = URL.createObjectURL(new Blob([mark, text], { type: "text/csv" }));
  element("a", { href, download: review.file }).click();
  isSaved = true;
  const warning = ` You skipped ${count(gaps.length)} of the random sample, which may flatter the estimate.`;
  say(`${count(rows.length)} row(s) were downloaded. ${review.advice}${gaps.length ? warning : ""}`);
  remember();
  draw();
}

// Drawing

function pictureOf(image) {
  return image.picture ? element("img", { src: image.picture, alt: image.path }) : "";
}

function labelNow(image) {
  const label = latest.get(idOf(image))?.label ?? image.label;
  return label === DROPPED ? "(dropped)" : classes[label];
}

function drawLarge(figure, image, words) {
  const link = { href: image.original, target: "_blank", title: "Open the file" };
  const name = element(image.original ? "a" : "span", image.original ? link : {}, image.path);
  figure.replaceChildren(pictureOf(image), element("figcaption", {}, words, name, ` (${image.side})`));
}

function drawCard(offer) {
  const image = images[offer.image];
  const fault = offer.kind === "label" ? faultOf.get(offer.image) : offer; // one decision settles both
  const twin = images[fault?.other];
  const suggested = suggestionFor(offer);
  const decided = decisionOn(offer);
  drawLarge(byId("picture"), image, "");
  if (twin) drawLarge(byId("twin"), twin, `Its twin, labelled ${labelNow(twin)}: `);
  byId("twin").hidden = !twin;
  byId("card").className = twin ? "pair" : "";
  byId("place").textContent = `${count(at + 1)} of ${count(offers.length)}: ${KINDS[offer.kind]}`;
  byId("label").textContent = classes[image.label];
  byId("suggestion").hidden = suggested === undefined;
  byId("suggested").textContent = classes[suggested] ?? "";
  byId("relabel-as").textContent = suggested === undefined ? "Relabel" : `Relabel as ${classes[suggested]}`;
  const chance = offer.kind === "label" ? `Estimated chance of a wrong label: ${percent(offer.score)}. ` : "";
  byId("reason").textContent = chance + (REASONS[fault?.kind] ?? "");
  let words = "";
  if (decided) words = isError(offer) ? `Relabelled as ${classes[decided.label]}` : "Kept";
  byId("decision").textContent = decided?.label === DROPPED ? "Dropped" : words;

  const neighbours = (image.neighbours ?? []).map((place) => {
    const near = images[place];
    const label = labelNow(near);
    const caption = element("figcaption", { className: label === classes[image.label] ? "" : "other" }, label);
    return element("figure", { title: near.path }, pictureOf(near) || near.path, caption);
  });
  byId("neighbours").replaceChildren(...neighbours);
  byId("nearest").hidden = !neighbours.length;
}

function drawStrip() {
  const first = Math.max(0, at - 3);
  const buttons = offers.slice(first, first + 13).map((offer, step) => {
    const image = images[offer.image];
    const properties = { title: image.path, onclick: () => move(first + step) };
    const button = element("button", properties, pictureOf(image), labelNow(image));
    if (decisionOn(offer)) button.className = isError(offer) ? "changed" : "kept";
    if (first + step === at) button.ariaCurrent = "true";
    return button;
  });
  byId("strip").replaceChildren(...buttons);
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(byId("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function drawYield() {
  const label = byId("class").value;
  const isListed = (offer) => offer.kind === "label" && (!label || images[offer.image].label === Number(label));
  const ranked = review.offers.filter(isListed);
  // The chart reaches some way past the last decision, so that the first ones are not slivers.
  const shown = Math.min(ranked.length, Math.max(200, 2 * (ranked.findLastIndex(decisionOn) + 1)));
  const step = 10 * Math.max(1, Math.ceil(shown / 250));
  const x = (place) => 32 + (262 * Math.min(place, shown)) / Math.max(1, shown);
  const y = (share) => 120 - 110 * share;
  const shapes = [0, 0.5, 1].flatMap((share) => [
    shape("path", { d: `M32 ${y(share)}H294`, stroke: "#ddd" }),
    shape("text", { x: 28, y: y(share) + 3, "text-anchor": "end" }, percent(share)),
  ]);
  const expected = [];
  for (let start = 0; start < shown; start += step) {
    const group = ranked.slice(start, start + step);
    const decided = group.filter(decisionOn);
    expected.push(`${(x(start) + x(start + step)) / 2},${y(sum(group.map((each) => each.score)) / group.length)}`);
    if (!decided.length) continue;
    const top = Math.min(119, y(decided.filter(isError).length / decided.length));
    const width = 0.9 * (x(start + step) - x(start));
    shapes.push(shape("rect", { x: x(start), y: top, width, height: 120 - top, fill: "#e08a3c" }));
  }
  byId("chart").replaceChildren(
    ...shapes,
    shape("polyline", { points: expected.join(" "), fill: "none", stroke: "#01598a", "stroke-dasharray": "4 3" }),
    shape("text", { x: 32, y: 134 }, "rank 1"),
    shape("text", { x: 294, y: 134, "text-anchor": "end" }, count(shown)),
  );

  const recent = ranked.filter(decisionOn).slice(-RECENT);
  const open = ranked.filter((offer) => !decisionOn(offer));
  const wrong = recent.filter(isError).length;
  const seen = `Of the last ${recent.length} that you checked, ${wrong} were wrong (${percent(wrong / recent.length)}). `;
  const left = count(Math.round(sum(open.map((offer) => offer.score))));
  byId("yield").textContent =
    `${recent.length ? seen : ""}The scores expect about ${left} errors among the ${count(open.length)} left here.`;
}

function draw() {
  byId("nothing").hidden = offers.length > 0;
  byId("work").hidden = !offers.length;
  byId("undo").disabled = !decisions.length;
  if (offers.length) drawCard(offers[at]);
  drawStrip();
  drawYield();
  const done = offers.filter(decisionOn).length;
  Object.assign(byId("bar"), { max: Math.max(1, offers.length), value: done });
  byId("progress").textContent =
    `${count(done)} of ${count(offers.length)} decided in this list. The file will have ` +
    `${count(latest.size)} new and ${count(earlier.size)} earlier row(s).${isSaved ? "" : " Not saved yet."}`;
}

// Controls

function fillFilter(id, names, valueOf) {
  const counts = new Map();
  for (const value of review.offers.map(valueOf)) counts.set(value, (counts.get(value) ?? 0) + 1);
  const present = Object.entries(names).filter(([value]) => counts.has(value));
  byId(id).append(
    new Option("All", ""),
    ...present.map(([value, name]) => new Option(`${name} (${count(counts.get(value))})`, value)),
  );
  byId(id).onchange = () => {
    filter(byId("kind").value, byId("class").value);
    byId(id).blur();
    remember();
    draw();
  };
}

const keys = new Map([
  ["k", keep],
  ["r", relabel],
  ["d", () => decide(DROPPED)],
  ["u", undo],
  ["c", () => byId("other").focus()],
  ["s", save],
  ["arrowleft", () => move(at - 1)],
  ["arrowright", () => move(at + 1)],
]);
for (const id of ["keep", "relabel", "drop", "undo", "save"]) byId(id).onclick = keys.get(id[0]);
if (classes.length <= 10) {
  const areDigits = classes.every((name) => /^\d$/.test(name));
  classes.forEach((name, label) => {
    const key = areDigits ? name : String((label + 1) % 10);
    keys.set(key, () => decide(label));
    byId("digits").append(element("button", { onclick: keys.get(key) }, element("kbd", {}, key), name));
  });
}
byId("classes").append(...classes.map((name) => element("option", { value: name })));
fillFilter("kind", KINDS, (offer) => offer.kind);
fillFilter("class", classes, (offer) => (offer.kind === "random" ? "" : String(images[offer.image].label)));

document.addEventListener("keydown", (event) => {
  if (event.target === byId("other")) {
    if (event.key === "Enter" && !event.isComposing) relabelAsTyped();
    if (event.key === "Escape") byId("other").blur();
    return;
  }
  const action = keys.get(event.key.toLowerCase());
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  event.preventDefault();
  // A key that is held down must not decide on images that no one has seen.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
window.addEventListener("storage", (event) => {
  if (event.key === review.storage && restore()) draw(); // another tab has decided something
});

const filters = restore()?.filters ?? {};
const stillOffered = (id) => [...byId(id).options].find((option) => option.value === filters[id])?.value ?? "";
filter(stillOffered("kind"), stillOffered("class"));
remember();
draw();
