// The review page: a page of cards, the editor, and the keys that work in both.

const PICTURES_AHEAD = 3;
const NEAR = 0.6; // of the threshold; fainter boxes are only listed
const form = byId("query");
let selection = null;
let position = 0; // of the current sample in the selection
let cards = [];
let touched = false; // whether the user has begun on this selection, which must then not move
let queries = 0;

const pageOf = (place) => Math.floor(place / data.page);
const scope = () => concepts.filter(({ key }) => !form.concept.value || key === form.concept.value);
const inScope = (mark) => scope().some(({ key }) => key === mark.concept);
const labelMarks = (sample) => sample.marks.filter((mark) => mark.counts);
const isReviewed = (sample) => scope().every(({ key }) => sample.reviewed.includes(key));
const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

// The dashed boxes: of each concept that is still open, the detections near the threshold. An image
// that is only suspected of the chosen concept shows its best one, however faint.
function doubts(sample) {
  const open = scope().filter(({ key }) => !sample.reviewed.includes(key));
  const near = open.flatMap((concept) =>
    marksOf(sample, concept)
      .filter((mark) => !mark.counts && mark.confidence >= NEAR * concept.threshold)
      .map((mark) => ({ concept, mark })),
  );
  return near.length || !form.concept.value ? near : nearMisses(sample, open);
}

// The buttons that make sense for a sample. Next to a dashed box, "Accept" could mean either thing.
class Verdicts {
  constructor(onPress, attributes = {}) {
    const make = (kind, text, key) =>
      button({ class: kind, ...attributes }, () => onPress(kind), text, html("kbd", {}, key));
    this.accept = make("accept", "Accept", "A");
    this.reject = make("reject", "Reject", "R");
    this.take = make("take", "Take dashed", "T");
    this.node = html("div", { class: "verdicts" }, this.accept, this.reject, this.take);
  }

  showFor(sample) {
    const labelled = labelMarks(sample).some(inScope);
    this.accept.firstChild.data = labelled ? "Accept" : "Clean";
    this.reject.hidden = !labelled;
    this.take.hidden = !doubts(sample).length;
  }
}

const editor = new Editor({ onStep: (step) => goTo(position + step), onEdit: edit, doubts, isEditable: inScope });
const verdicts = new Verdicts((kind) => judge(kind));
const undo = button({}, () => retrace("undo"), "Undo", html("kbd", {}, "U"));
const standing = html("p", { class: "standing" });
editor.side.prepend(html("div", { class: "status" }, standing, undo), verdicts.node);

// Showing

function notify(text) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.hidePopover();
  notice.showPopover(); // again, so that it lies above a dialog that opened since
  clearTimeout(notice.timer);
  notice.timer = setTimeout(() => notice.hidePopover(), 2500);
}

function stop(title, text) {
  byId("ended").querySelector("h2").textContent = title;
  byId("ended").querySelector("p").textContent = text;
  if (!byId("ended").open) byId("ended").showModal();
}

function showState(state) {
  byId("progress").textContent = `${count(state.reviewed)} of ${count(data.total)} reviewed and saved`;
  byId("undo").disabled = undo.disabled = !state.undo;
  byId("redo").disabled = !state.redo;
  byId("fault").textContent = state.fault;
  byId("fault").hidden = !state.fault;
  byId("partial").hidden = !selection || selection.complete;
  byId("partial").firstChild.textContent = state.complete
    ? "This list was made before all rows were read."
    : `Reading the labels: ${count(state.read)} of ${count(data.total)} rows. This list holds only the first.`;
}

function standingOf(sample) {
  if (!isReviewed(sample)) return "";
  return labelMarks(sample).some(inScope) ? "marked" : "clean";
}

// The cards wait while the editor covers them, so that the next image shows sooner.
const showLabels = () => (editor.node.open ? showStanding() : showCards());

function showCards() {
  for (const card of cards) {
    card.update();
    card.showCover();
    card.verdicts.showFor(card.sample);
    card.node.dataset.standing = standingOf(card.sample);
    card.node.classList.toggle("current", card.position === position);
  }
  const open = openOnPage().length;
  for (const [id, verb] of [["accept-page", "Accept"], ["reject-page", "Reject"]]) {
    byId(id).firstChild.textContent = open === cards.length || !open ? `${verb} page` : `${verb} the other ${open}`;
    byId(id).disabled = !open;
  }
}

function showStanding() {
  const { sample } = editor;
  const about = form.concept.value ? ` for ${scope()[0].name}` : "";
  standing.dataset.standing = standingOf(sample);
  standing.textContent = (isReviewed(sample) ? "Reviewed" : "Not reviewed") + about;
  verdicts.showFor(sample);
}

function makeCard(sample, place) {
  const card = new Card(sample, () => goTo(place, true), { doubts });
  card.position = place;
  card.verdicts = new Verdicts((kind) => judge(kind, place, true), { tabindex: -1 });
  card.node.append(card.verdicts.node);
  card.frame.addEventListener("focus", () => {
    position = place;
    showLabels();
  });
  return card;
}

function showPage(page, found) {
  const start = page * data.page;
  cards = found.map((sample, place) => makeCard(sample, start + place));
  byId("cards").replaceChildren(...cards.map((card) => card.node));
  byId("nothing").hidden = cards.length > 0;
  const range = cards.length ? `${count(start + 1)}–${count(start + cards.length)}` : "0";
  byId("range").textContent = `${range} of ${count(selection.length)}`;
  byId("previous-page").disabled = page === 0;
  byId("next-page").disabled = start + data.page >= selection.length;
  scrollTo(0, 0);
}

// Make a sample the current one: on the page of cards, and in the editor if that is open.
async function goTo(place, enlarge = editor.node.open) {
  const from = selection;
  place = position = Math.max(0, Math.min(place, from.length - 1));
  const found = await from.page(pageOf(place));
  if (from !== selection || place !== position) return; // the user has gone on
  const sample = found[place % data.page];
  if (enlarge && sample) editor.show(sample, place, from.length, fullPicture(sample));
  if (cards[0]?.sample !== found[0] || !found.length) showPage(pageOf(place), found);
  showLabels();
  if (!editor.node.open && !form.contains(document.activeElement)) currentCard()?.frame.focus();
  lookAhead(from, place).catch(() => {}); // it is asked for again when it is needed
}

async function lookAhead(from, place) {
  const last = from.length - 1;
  if (last < 0) return;
  from.at(Math.min(place + data.page, last)).catch(() => {});
  for (let next = place + 1; editor.node.open && next <= Math.min(place + PICTURES_AHEAD, last); next++) {
    fullPicture(await from.at(next));
  }
}

const currentCard = () => cards.find((card) => card.position === position);
const turnPage = (step) => goTo((pageOf(position) + step) * data.page);

async function search() {
  const query = Object.fromEntries(new FormData(form));
  history.replaceState(null, "", `#${new URLSearchParams(query)}`);
  const mine = ++queries;
  byId("cards").ariaBusy = true;
  await saving;
  const found = await Selection.of(query);
  await found.page(0);
  if (mine !== queries) return;
  [selection, touched] = [found, false];
  for (const concept of concepts) {
    concept.colour = concept.colour.split(" ")[0] + (scope().includes(concept) ? "" : " aside");
  }
  if (query.concept) editor.choosePen(scope()[0]);
  await goTo(0);
  byId("cards").ariaBusy = false;
}

// Deciding

// The server takes the sample's labels to be complete for each concept that is named.
function decision(sample, marks, alsoSettled = []) {
  const settled = new Set([...scope().map(({ key }) => key), ...alsoSettled]);
  const labels = marks.filter((mark) => settled.has(mark.concept)).map((mark) => [mark.concept, mark.box]);
  return { key: sample.key, concepts: [...settled], labels };
}

const decisions = {
  accept: (sample) => decision(sample, labelMarks(sample)),
  reject: (sample) => decision(sample, []),
  take: (sample) => decision(sample, [...labelMarks(sample), ...doubts(sample).map(({ mark }) => mark)]),
};

// Resolves to the positions that changed, or to null if nothing was saved.
function change(path, makeBody = () => ({})) {
  touched = true;
  const saved = save(async () => {
    const { samples: changed, state } = await ask(path, makeBody());
    showState(state);
    return { changed, places: changed.flatMap((sample) => selection.absorb(sample)) };
  });
  return saved
    .catch((error) => stop("The last change was not saved", error.message))
    .then((result) => {
      const concerned = !result || result.changed.some(({ checksum }) => checksum === editor.sample?.checksum);
      if (editor.node.open && concerned) editor.update();
      showLabels();
      return result;
    });
}

// Nobody can judge an image that is not on the screen.
function isVisible(sample, holder) {
  const image = holder.querySelector("img");
  return Boolean(image?.complete && image.naturalWidth) && !isCovered(sample);
}

const openOnPage = () => cards.filter(({ sample }) => !isReviewed(sample));

function judge(kind, place = position, onCard = false) {
  const card = cards.find((shown) => shown.position === place);
  const { sample } = card ?? {};
  if (!card || (editor.node.open && editor.sample !== sample)) return; // its page is still on the way
  if (!isVisible(sample, editor.node.open ? editor.picture : card.frame)) return notify("This image is not shown yet.");
  if (kind === "take" && !doubts(sample).length) return notify("There is no dashed box to take.");
  change("decisions", () => [decisions[kind](sample)]);
  if (onCard) position = place; // nothing may scroll away under the pointer
  else if (place < selection.length - 1) goTo(place + 1);
  else notify("That was the last image of this list.");
}

async function judgePage(kind) {
  const [from, page, judged] = [selection, pageOf(position), cards];
  await saving; // a verdict on its way takes its image out of the rest
  const open = judged.filter(({ sample }) => !isReviewed(sample));
  const shown = open.filter(({ sample, frame }) => isVisible(sample, frame));
  if (shown.length && !(await change("decisions", () => shown.map(({ sample }) => decisions[kind](sample))))) return;
  const unseen = open.length - shown.length;
  const rest = unseen ? `; ${count(unseen)} not shown, and left as they are` : "";
  notify(`${kind === "accept" ? "Accepted" : "Rejected"} ${plural(shown.length, "image")}${rest}.`);
  const stayed = from === selection && page === pageOf(position);
  if (stayed && !unseen && !byId("next-page").disabled) turnPage(1);
}

function edit(sample, removed, added) {
  change("decisions", () => {
    const kept = labelMarks(sample).filter((mark) => !sameMark(removed, mark) && !sameMark(added, mark));
    const touchedConcepts = [removed, added].filter(Boolean).map((mark) => mark.concept);
    return [decision(sample, added ? [...kept, added] : kept, touchedConcepts)];
  });
}

async function retrace(step) {
  const { changed, places } = (await change(step)) ?? {};
  if (!changed) return;
  if (!changed.length) return notify(`There is nothing to ${step}.`);
  const what = changed.length === 1 ? changed[0].origin : plural(changed.length, "image");
  notify(`${step === "undo" ? "Undone" : "Redone"}: ${what}`);
  if (places.length && !places.includes(position)) goTo(Math.min(...places));
}

// Controls

function columns() {
  return getComputedStyle(byId("cards")).gridTemplateColumns.split(" ").length;
}

const KEYS = {
  a: () => judge("accept"),
  r: () => judge("reject"),
  t: () => judge("take"),
  u: () => retrace("undo"),
  U: () => retrace("redo"),
  b: () => byId("show-boxes").click(),
  "?": () => byId("keys").showModal(),
};
const GRID_KEYS = {
  A: () => judgePage("accept"),
  R: () => judgePage("reject"),
  n: () => byId("next-page").click(),
  p: () => byId("previous-page").click(),
  ArrowLeft: () => goTo(position - 1),
  ArrowRight: () => goTo(position + 1),
  ArrowUp: () => goTo(position - columns()),
  ArrowDown: () => goTo(position + columns()),
  "/": () => form.words.select(),
};
const EDITOR_KEYS = {
  Delete: () => editor.deleteSelected(),
  Backspace: () => editor.deleteSelected(),
  ...Object.fromEntries(concepts.slice(0, 9).map((concept, index) => [index + 1, () => editor.choosePen(concept)])),
};

document.addEventListener("keydown", (event) => {
  if (!selection || form.contains(event.target) || byId("keys").open || byId("ended").open || event.altKey) return;
  // By Shift and not by case, or Caps Lock would turn one verdict into a page of them.
  let key = event.key;
  if (/^[a-z]$/i.test(key)) key = event.shiftKey ? key.toUpperCase() : key.toLowerCase();
  if (event.ctrlKey || event.metaKey) key = { z: "u", Z: "U", y: "U" }[key];
  const action = KEYS[key] ?? (editor.node.open ? EDITOR_KEYS : GRID_KEYS)[key];
  if (!action) return;
  event.preventDefault();
  touched = true;
  if (!event.repeat || key.startsWith("Arrow")) action(); // a key that is held must not judge a row of images
});

function filterByConcept() {
  const boxed = form.concept.value && !data.added.includes(form.concept.value); // a new one has no boxes
  if (["all", "boxed"].includes(form.show.value)) form.show.value = boxed ? "boxed" : "all";
}

let typing;
form.addEventListener("input", ({ target }) => {
  if (target === form.concept) filterByConcept();
  clearTimeout(typing);
  byId("cards").ariaBusy = true;
  typing = setTimeout(search, target.type === "search" ? 250 : 0);
});
// After a choice with the mouse, the next key is meant for the images and not for the list.
form.addEventListener("change", ({ target }) => {
  if (target.tagName === "SELECT" && !target.dataset.byKeyboard) target.blur();
});
form.addEventListener("pointerdown", ({ target }) => delete target.dataset.byKeyboard);
form.addEventListener("keydown", (event) => {
  event.target.dataset.byKeyboard = true;
  if (event.key === "Enter" && event.target.type === "search") event.target.blur();
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("cards").addEventListener("pointerdown", () => (touched = true));
// The browser has by now put the focus back on the card that was opened, maybe many images ago.
editor.node.addEventListener("close", () => {
  showLabels();
  if (!editor.node.open && editor.sample === selection.loaded.get(editor.place)) goTo(editor.place);
});

const clicks = {
  undo: () => retrace("undo"),
  redo: () => retrace("redo"),
  again: () => search().then(watch),
  "show-keys": KEYS["?"],
  "previous-page": () => turnPage(-1),
  "next-page": () => turnPage(1),
  "accept-page": GRID_KEYS.A,
  "reject-page": GRID_KEYS.R,
  finish: async () => {
    await save(() => ask("finish", {}));
    stop("Finished", `The corrected dataset is in ${data.out} once the command ends. Run the same command again to go on.`);
  },
};
for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", () => action());
addEventListener("unhandledrejection", ({ reason }) => stop("That did not work", reason.message));

async function suggestPlaces() {
  for (const [name, places] of Object.entries(await ask("places"))) {
    const options = places.map(([value, images]) => html("option", { value }, plural(images, "image")));
    byId(`${name}s`).replaceChildren(...options);
    byId(`${name}-filter`).hidden = !places.length && !form[name].value;
  }
}

// A large dataset is still being read when the page opens.
async function watch() {
  const state = await ask("state");
  if (state.complete && !selection.complete && !touched) await search();
  showState(state);
  if (state.complete) await suggestPlaces();
  else setTimeout(watch, 500);
}

form.concept.value = data.chosen;
filterByConcept();
for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
  if (form.elements[name]) form.elements[name].value = value;
}
editor.choosePen(concepts.find(({ key }) => key === "watermark") ?? concepts[0]);
search().then(watch);
