// The gallery and its filters, and what ties them to the sliders.

const cards = samples.map((sample) => new Card(sample));
for (const card of cards) card.stored = card.prompt.textContent;

const filters = [
  { name: "All", passes: () => true },
  ...concepts.map((concept) => ({
    name: concept.name,
    colour: `dotted ${concept.colour}`,
    passes: (card) => card.labels.some((label) => label.concept === concept),
  })),
  { name: "Clean", passes: (card) => !card.labels.length },
  { name: "Changed by the sliders", passes: (card) => card.prompt.textContent !== card.stored },
];
let chosen = filters[0];

for (const filter of filters) {
  filter.tally = html("small", {});
  const attributes = { type: "button", class: filter.colour ?? "" };
  filter.button = html("button", attributes, filter.name, " ", filter.tally);
  filter.button.addEventListener("click", () => {
    chosen = filter;
    refresh();
  });
}

const adjustable = concepts.filter((one) => sum([...one.bestIfInjected, ...one.bestOtherwise]));
const sliders = adjustable.map((concept) => new Slider(concept, refresh));

function refresh() {
  for (const one of [...sliders, ...cards]) one.update();
  for (const card of cards) card.node.hidden = !chosen.passes(card);
  for (const filter of filters) {
    filter.tally.textContent = count(cards.filter(filter.passes).length);
    filter.button.setAttribute("aria-pressed", filter === chosen);
  }
  byId("shown").textContent = `Showing ${chosen.tally.textContent} of ${count(cards.length)}.`;
  byId("command").textContent = command(adjustable);
  byId("copy").textContent = "Copy";
}

byId("copy").addEventListener("click", async () => {
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(byId("command").textContent);
    byId("copy").textContent = "Copied";
  } catch {
    byId("copy").textContent = "Press Ctrl+C"; // a page served over plain HTTP has no clipboard
  }
});
byId("reset").addEventListener("click", () => {
  for (const concept of concepts) concept.threshold = concept.stored;
  refresh();
});

byId("filters").append(...filters.map((filter) => filter.button));
byId("sliders").append(...sliders.map((slider) => slider.node));
byId("cards").append(...cards.map((card) => card.node));
byId("no-sliders").hidden = sliders.length > 0;
byId("setting").hidden = filters.at(-1).button.hidden = !sliders.length;
refresh();
