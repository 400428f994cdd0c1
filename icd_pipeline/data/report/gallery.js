// The gallery and its filters, and what ties them to the sliders and the viewer.

let viewed = { among: [], position: 0 };
const viewer = new Viewer({
  onStep: (step) => view(viewed.among[viewed.position + step], viewed.among),
  doubts: nearMisses,
});

function view(sample, among) {
  viewed = { among, position: among.indexOf(sample) };
  viewer.show(sample, viewed.position, among.length);
}

function openCard({ sample }) {
  view(sample, cards.filter(chosen.passes).map((card) => card.sample));
}

const cards = samples.map((sample) => new Card(sample, openCard));
for (const card of cards) card.stored = card.prompt.textContent;

const missed = {
  name: "Missed injected marks",
  passes: ({ sample }) => concepts.some((concept) => isMissed(sample, concept)),
};
const changed = {
  name: "Changed by the sliders",
  passes: (card) => card.prompt.textContent !== card.stored,
};
const filters = [
  { name: "All", passes: () => true },
  ...concepts.map((concept) => ({
    name: concept.name,
    colour: `dotted ${concept.colour}`,
    passes: (card) => card.labels.some((label) => label.concept === concept),
  })),
  { name: "Clean", passes: (card) => !card.labels.length },
  missed,
  changed,
];
let chosen = filters[0];

function choose(filter) {
  chosen = filter;
  refresh();
  // Or the first results would lie above the window, where the old ones were scrolled to.
  if (byId("gallery").getBoundingClientRect().top < 0) byId("gallery").scrollIntoView();
}

for (const filter of filters) {
  filter.tally = html("small", {});
  filter.button = button({ class: filter.colour ?? "" }, () => choose(filter), filter.name, " ", filter.tally);
}

function listMissed() {
  choose(missed);
  byId("gallery").scrollIntoView();
}

const adjustable = concepts.filter(({ all }) => sum([...all.bestIfInjected, ...all.bestOtherwise]));
const sliders = adjustable.map(
  (concept) => new Slider(concept, { onMove: refresh, onOpen: view, onListMissed: listMissed }),
);

function refresh() {
  for (const part of [...sliders, ...cards]) part.update();
  for (const card of cards) card.node.hidden = !chosen.passes(card);
  for (const filter of filters) {
    filter.tally.textContent = count(cards.filter(filter.passes).length);
    filter.button.setAttribute("aria-pressed", filter === chosen);
  }
  byId("shown").textContent = `Showing ${chosen.tally.textContent} of the gallery's ${count(cards.length)}.`;
  showCommands(adjustable);
}

byId("dataset").addEventListener("input", refresh);
byId("reset").addEventListener("click", () => {
  for (const concept of concepts) concept.threshold = concept.stored;
  refresh();
});

byId("filters").append(...filters.map((filter) => filter.button));
byId("sliders").append(...sliders.map((slider) => slider.node));
byId("cards").append(...cards.map((card) => card.node));
byId("no-sliders").hidden = sliders.length > 0;
byId("setting").hidden = changed.button.hidden = !sliders.length;
missed.button.hidden = !concepts.some(({ sought, all }) => sought && all.injected);
refresh();
