// The chart of real errors along the ranking, by which a person sees when to stop.

const RECENT = 50; // the decisions from which the present share of errors is taken

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(byId("chart").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function drawYield() {
  const ranked = allCards.filter((card) => card.kinds.includes("label") && isOfListedClass(card));
  const isChecked = (card) => isDecided(card) && !rowOf(card.lead)?.isUnseen;
  // The chart reaches some way past the last decision, so that the first ones are not slivers.
  const shown = Math.min(ranked.length, Math.max(200, 2 * (ranked.findLastIndex(isChecked) + 1)));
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
    const decided = group.filter(isChecked);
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

  const recent = ranked.filter(isChecked).slice(-RECENT);
  const open = ranked.filter((card) => !isDecided(card));
  const wrong = recent.filter(isError).length;
  const share = percent(wrong / recent.length);
  const seen = `Of the last ${recent.length} that you checked, ${wrong} were wrong (${share}). `;
  const left = count(Math.round(sum(open.map((card) => card.score))));
  byId("yield").textContent =
    `${recent.length ? seen : ""}The scores expect about ${left} errors among the ${count(open.length)} left here.`;
}
