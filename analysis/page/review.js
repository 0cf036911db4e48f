// The review page. It draws one card at a time, so a key press costs about the same however many there are.
// Names enter the page only as text nodes and attributes, never as markup.

const byId = (id) => document.getElementById(id);
const KINDS = {
  random: "Random sample",
  label: "Suspect label",
  near_duplicate: "Near-duplicate",
  leak: "Leak",
  outlier: "Of no class",
};
const REASONS = {
  random: "Drawn at random, to measure the model, so no suggestion is shown. Decide each one, in order.",
  near_duplicate: "These are nearly the same. Choose the copy that stays, or all if they differ.",
  leak: "One of these is in the test set, so the other flatters the score. Keep only the test image.",
  outlier: "It is unlike the other images, and may belong to no class.",
};

const count = (number) => number.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function say(text) {
  Object.assign(byId("message"), { textContent: text, hidden: !text });
}

// Cards. Each is an image with all its twins, and stands where the first of them is offered.

function makeCards() {
  const keeperOf = new Map(review.offers.filter((each) => "other" in each).map((each) => [each.image, each.other]));
  const cards = new Map();
  for (const { image, kind, score } of review.offers) {
    const keeper = keeperOf.get(image) ?? image;
    if (!cards.has(keeper)) {
      // In the sample, the model must not propose which twin is right.
      const first = kind === "random" && !images[keeper].locked ? image : keeper;
      cards.set(keeper, { lead: images[image], kinds: [kind], score, members: [images[first], images[keeper]] });
    }
    cards.get(keeper).members.push(images[image]);
    if (kind !== "label") cards.get(keeper).kinds.push(kind);
  }
  const distinct = (values) => [...new Set(values)];
  return [...cards.values()].map((each) => ({ ...each, kinds: distinct(each.kinds), members: distinct(each.members) }));
}

const allCards = makeCards();
let cards = allCards; // those that pass the filters
let at = 0;
let chosen = []; // the members of the present card on which the keys act

const rowOf = (image) => rows.get(idOf(image));
const labelNow = (image) => (rowOf(image) ?? image).label;
const isRandom = (card) => card.kinds.includes("random");
const isDecided = (card) => card.members.every((image) => image.locked || isChanged(idOf(image)));
const staying = (card) => card.members.filter((image) => labelNow(image) !== DROPPED);
const isSure = (card) => card.lead.sure && card.members.length === 1 && card.kinds.join() === "label";
const sureCards = () => cards.filter((card) => isSure(card) && !isDecided(card));

// A dropped copy had the right label if a twin stays under it.
function isError(card) {
  const labels = new Set(card.members.map(labelNow));
  return card.members.some((image) => !labels.has(image.label));
}

function suggestion() {
  const suggested = classes[chosen[0].suggested];
  const isNew = cards[at].members.some((image) => image.label !== suggested);
  return isNew && !isRandom(cards[at]) ? suggested : undefined;
}

// Actions

function show(place) {
  at = Math.max(0, Math.min(cards.length - 1, place));
  if (cards.length) {
    const card = cards[at];
    chosen = staying(card).length ? staying(card) : card.members;
    if (!isDecided(card)) chosen = chosen.slice(0, 1);
  }
  draw();
}

function move(place) {
  show(place);
  remember();
}

function remember() {
  if (store({ kind: byId("kind").value, class: byId("class").value, at })) return;
  say("This browser does not keep your progress. Save the file before you close or reload the page.");
}

function goOn() {
  const next = cards.findIndex((card, place) => place >= at && !isDecided(card));
  const skipped = cards.findIndex((card) => !isDecided(card));
  say(skipped < 0 ? "Every image in this list is decided. Save the file, or choose another list." : "");
  move([next, skipped, at].find((place) => place >= 0));
}

function decide(members, labelOf) {
  const card = cards[at];
  const isDrawn = (image) => isRandom(card) && image === card.lead;
  record(members.map((image) => ({ ...image, label: labelOf(image), random: isDrawn(image) })));
  goOn();
}

// The chosen images stay, under `label` or else their own, and their twins are dropped.
function keep(label) {
  if (label !== undefined && chosen.some((image) => image.locked)) return refuse();
  const members = cards[at].members.filter((image) => !image.locked);
  decide(members, (image) => (chosen.includes(image) ? (label ?? ownLabel(image)) : DROPPED));
}

// A twin that was relabelled in an earlier round keeps that label.
const ownLabel = (image) => inFile.get(idOf(image))?.label ?? image.label;

// The twins that are left stay on the card, so no picture loses its last copy unseen.
function drop() {
  if (chosen.some((image) => image.locked)) return refuse();
  decide(chosen, () => DROPPED);
}

function refuse() {
  say("A test image stays as it is, unless `suspects` is run with --test.");
}

function relabel() {
  if (suggestion() === undefined) byId("other").focus();
  else keep(suggestion());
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
  keep(fitting[0]);
}

function acceptSure() {
  const sure = sureCards().map(({ lead }) => ({ ...lead, label: classes[lead.suggested], isUnseen: true }));
  if (!sure.length) return;
  record(sure);
  goOn();
  say(`${count(sure.length)} sure suggestion(s) were accepted. U undoes them all.`);
}

function undo() {
  const [first] = takeBack();
  if (!first) return;
  const hasIt = (card) => card.members.some((image) => idOf(image) === first);
  if (!cards.some(hasIt)) filter("", "");
  say("");
  move(cards.findIndex(hasIt));
}

function choose(members) {
  chosen = members;
  draw();
}

// Goes through the twins one by one, and then takes them all.
function chooseNext() {
  const { members } = cards[at];
  const next = chosen.length > 1 ? members[0] : members[members.indexOf(chosen[0]) + 1];
  choose(next ? [next] : members);
}

// Returns the place of the first open card.
function filter(kind, label) {
  // Part of the sample, picked by class, would no longer be random. So a class leaves all of it out.
  if (kind === "random") label = "";
  Object.assign(byId("class"), { value: label, disabled: kind === "random" });
  byId("kind").value = kind;
  cards = allCards.filter((card) => (!kind || card.kinds.includes(kind)) && isOfListedClass(card));
  return cards.findIndex((card) => !isDecided(card));
}

function classesOf(card) {
  return isRandom(card) ? [] : [...new Set(card.members.map((image) => String(classes.indexOf(image.label))))];
}

function isOfListedClass(card) {
  return !byId("class").value || classesOf(card).includes(byId("class").value);
}

function save() {
  markSaved();
  element("a", { href: URL.createObjectURL(savedFile()), download: review.file }).click();
  const { gaps } = sampleSoFar();
  const warning = ` You skipped ${count(gaps.length)} of the random sample, which may flatter the estimate.`;
  say(
    `${count(rows.size)} row(s) were downloaded. ${review.advice} If the browser has numbered your downloads, ` +
      `take the newest: it has every decision.${gaps.length ? warning : ""}`,
  );
  remember();
  draw();
}

// Drawing

function pictureOf(image) {
  return image.picture ? element("img", { src: image.picture, alt: image.path }) : "";
}

const shownLabel = (image) => labelNow(image) ?? "(dropped)";

function memberOf(image) {
  const link = { href: image.original, target: "_blank", title: "Open the file" };
  const name = element(image.original ? "a" : "span", image.original ? link : {}, image.path);
  const caption = element("figcaption", {}, name, ` (${image.side})`);
  if (cards[at].members.length > 1) caption.prepend(element("strong", {}, shownLabel(image)));
  const figure = element("figure", { onclick: () => choose([image]) }, pictureOf(image), caption);
  if (image.cells) figure.prepend(element("pre", {}, image.cells));
  figure.classList.toggle("chosen", chosen.includes(image));
  figure.classList.toggle("dropped", labelNow(image) === DROPPED);
  return figure;
}

function outcomeOf(card) {
  const [left, all] = [staying(card), card.members];
  if (!left.length) return "Dropped";
  const copies = left.length < all.length ? `${count(all.length - left.length)} of ${count(all.length)} dropped` : "";
  if (!isDecided(card)) return copies && `${copies}. Now decide what is left.`;
  const relabelled = left.find((image) => labelNow(image) !== image.label);
  return `${relabelled ? `Relabelled as ${labelNow(relabelled)}` : "Kept"}${copies && `; ${copies}`}`;
}

function drawCard(card) {
  const suggested = suggestion();
  const hasTwins = staying(card).length > 1;
  let words = ["Keep", "Drop"];
  if (hasTwins) words = ["Keep only this one", "Drop this one"];
  if (chosen.length > 1) words = [`Keep all ${count(chosen.length)}`, `Drop all ${count(chosen.length)}`];
  [byId("keep-words").textContent, byId("drop-words").textContent] = words;
  byId("relabel-words").textContent = suggested === undefined ? "Relabel" : `Relabel as ${suggested}`;
  byId("picture").replaceChildren(...card.members.map(memberOf));
  // The chosen one scrolls into view, just after the one before it.
  byId("picture").scrollLeft = byId("picture").querySelector(".chosen").previousSibling?.offsetLeft ?? 0;
  byId("card").className = card.members.length > 1 ? "twins" : "";
  byId("twin-words").textContent = `Choose another of the ${count(card.members.length)}, or all`;
  byId("twin").hidden = card.members.length === 1;
  const kinds = card.kinds.map((kind) => KINDS[kind]).join(", ");
  byId("place").textContent = `${count(at + 1)} of ${count(cards.length)}: ${kinds}`;
  byId("label").textContent = [...new Set(chosen.map(ownLabel))].join(", ");
  byId("suggestion").hidden = suggested === undefined;
  byId("suggested").textContent = suggested ?? "";
  const whose = card.members.length > 1 ? ` on ${card.lead.path}` : "";
  const reasons = { ...REASONS, label: `Estimated chance of a wrong label${whose}: ${percent(card.score)}.` };
  if (!hasTwins) reasons.near_duplicate = reasons.leak = "";
  byId("reason").textContent = card.kinds.map((kind) => reasons[kind]).join(" ");
  byId("decision").textContent = outcomeOf(card);

  const neighbours = (isRandom(card) ? [] : (chosen[0].neighbours ?? [])).map((place) => {
    const near = images[place];
    const className = labelNow(near) === chosen[0].label ? "" : "other";
    const caption = element("figcaption", { className }, shownLabel(near));
    return element("figure", { title: near.cells ?? near.path }, pictureOf(near) || near.path, caption);
  });
  byId("neighbours").replaceChildren(...neighbours);
  byId("nearest").hidden = !neighbours.length;
}

function drawStrip() {
  const first = Math.max(0, at - 3);
  const buttons = cards.slice(first, first + 13).map((card, step) => {
    const image = staying(card)[0] ?? card.lead;
    const properties = { title: image.path, onclick: () => move(first + step) };
    const button = element("button", properties, pictureOf(image), shownLabel(image));
    if (isDecided(card)) button.className = isError(card) ? "changed" : "kept";
    if (first + step === at) button.ariaCurrent = "true";
    return button;
  });
  byId("strip").replaceChildren(...buttons);
}

function drawProgress() {
  const decided = cards.filter(isDecided);
  const kept = decided.filter((card) => staying(card).length);
  const copies = sum(kept.map((card) => card.members.length - staying(card).length));
  const added = [...rows.keys()].filter((id) => !inFile.has(id)).length;
  Object.assign(byId("bar"), { max: Math.max(1, cards.length), value: decided.length });
  byId("progress").textContent =
    `${count(decided.length)} of ${count(cards.length)} decided in this list, with ` +
    `${count(decided.filter(isError).length)} label error(s) and ${count(copies)} spare file(s). ` +
    `The file will have ${count(added)} new and ${count(rows.size - added)} earlier row(s).` +
    (isSaved() ? "" : " Not saved yet.");
}

function draw() {
  byId("nothing").hidden = cards.length > 0;
  byId("work").hidden = !cards.length;
  byId("undo").disabled = !undoable.length;
  byId("accept").disabled = !sureCards().length;
  byId("accept-words").textContent = `Accept ${count(sureCards().length)} sure suggestion(s)`;
  if (cards.length) drawCard(cards[at]);
  drawStrip();
  drawYield();
  drawProgress();
}

// Controls

function fillFilter(id, names, valuesOf) {
  const counts = new Map();
  for (const value of allCards.flatMap(valuesOf)) counts.set(value, (counts.get(value) ?? 0) + 1);
  const present = Object.entries(names).filter(([value]) => counts.has(value));
  byId(id).append(
    new Option("All", ""),
    ...present.map(([value, name]) => new Option(`${name} (${count(counts.get(value))})`, value)),
  );
  byId(id).onchange = () => {
    byId(id).blur();
    move(filter(byId("kind").value, byId("class").value));
  };
}

const keys = new Map([
  ["k", () => keep()],
  ["r", relabel],
  ["d", drop],
  ["t", chooseNext],
  ["a", acceptSure],
  ["u", undo],
  ["c", () => byId("other").focus()],
  ["s", save],
  ["arrowleft", () => move(at - 1)],
  ["arrowright", () => move(at + 1)],
]);
if (classes.length <= 10) {
  const areDigits = classes.every((name) => /^\d$/.test(name));
  classes.forEach((name, label) => {
    const key = areDigits ? name : String((label + 1) % 10);
    keys.set(key, () => keep(name));
    byId("digits").append(element("button", {}, element("kbd", {}, key), name));
  });
}
byId("classes").append(...classes.map((name) => element("option", { value: name })));
fillFilter("kind", KINDS, (card) => card.kinds);
fillFilter("class", classes, classesOf);

// Neither a double click nor a key that is held down may decide on images that no one has seen.
function press(key, isRepeat) {
  const isPossible = !document.body.inert && (cards.length || "us".includes(key));
  if (isPossible && (!isRepeat || /^(arrow|t$)/.test(key))) keys.get(key)();
}

for (const key of document.querySelectorAll("button > kbd")) {
  key.parentElement.onclick = (event) => press(key.textContent.toLowerCase(), event.detail > 1);
}
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") return event.preventDefault(); // it would click the focused button
  if (event.target === byId("other")) {
    if (event.key === "Enter" && !event.isComposing && cards.length) relabelAsTyped();
    if (event.key === "Escape") byId("other").blur();
    return;
  }
  const key = event.key.toLowerCase();
  if (!keys.has(key) || event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
  event.preventDefault();
  press(key, event.repeat);
});
window.addEventListener("storage", (event) => {
  const memory = event.key === review.storage && stored();
  if (!memory) return;
  if (memory.version === review.version) {
    restore(memory); // another tab has decided something
    return show(at);
  }
  // This page has not read the present corrections file, so a file that it saved would lack rows.
  say("Another tab has a newer page, with all your decisions. Go on there, or reload this one.");
  document.body.inert = true;
});

function start() {
  const memory = stored() ?? {};
  const isSamePage = memory.version === review.version;
  if (isSamePage) restore(memory);
  else say(takeOver(memory).join(" "));
  const view = (isSamePage && memory.view) || { kind: "", class: "" };
  const firstOpen = filter(view.kind, view.class);
  move(view.at ?? firstOpen);
}

start();
