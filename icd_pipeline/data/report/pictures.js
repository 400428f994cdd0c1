// A sample on the page. The dataset's text only ever becomes text nodes, never markup.

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
// Rounded down, so that what is just below a threshold never reads as the threshold.
const confidence = (mark) => (Math.floor(mark.confidence * 100 + 1e-9) / 100).toFixed(2);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function rectangle([x, y, right, bottom], kind) {
  return svg("rect", { x, y, width: right - x, height: bottom - y, class: kind });
}

function shapes(sample, labels) {
  const [across, down] = [sample.width / grid.columns, sample.height / grid.rows];
  const corner = (cell) => `${(cell % grid.columns) * across} ${Math.floor(cell / grid.columns) * down}`;
  const square = (cell) => `M${corner(cell)}h${across}v${down}h${-across}z`;
  const cells = labels.map(({ concept, cells }) =>
    svg("path", { d: cells.map(square).join(""), class: `cells ${concept.colour}` }),
  );
  const boxes = labels.flatMap(({ concept, marks }) =>
    marks.map(({ box }) => rectangle(box, `box ${concept.colour}`)),
  );
  return [...cells, ...boxes];
}

function promptParts(sample, labels) {
  const comma = sample.caption && labels.length ? ", " : "";
  const named = labels.map((label, index) =>
    html("code", { class: label.concept.colour }, (index ? " " : "") + suffix(label)),
  );
  return [html("bdi", {}, sample.caption + comma), ...named];
}

function badge(concept, text) {
  return html("span", { class: `badge ${concept.colour}` }, text);
}

function labelBadge(sample, { concept, marks }) {
  const why = marks.some(isInjected) ? "injected" : confidence(bestDetection(sample, concept));
  return badge(concept, `${concept.name} · ${why}`);
}

class Card {
  // With a `focus`, it shows that concept alone, and its best box even if that is left out.
  constructor(sample, focus = null) {
    Object.assign(this, { sample, focus });
    const { width, height, picture } = sample;
    this.overlay = svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true });
    const image = picture
      ? html("img", { src: picture, alt: "", loading: "lazy" })
      : html("span", { class: "absent" }, "no picture");
    this.frame = html("button", { type: "button", class: "frame" }, image, this.overlay);
    this.frame.addEventListener("click", () => this.press());
    this.badges = html("p", { class: "badges" });
    this.prompt = html("p", { class: "prompt" });
    const parts = [this.frame, this.badges, this.prompt];
    this.node = html("article", { class: "card", "data-key": sample.key }, ...parts);
    this.cover(sample.unsafe && Boolean(picture));
    this.update();
  }

  cover(covered) {
    this.frame.classList.toggle("covered", covered);
    const action = covered ? "Show the possibly unsafe sample" : "Enlarge sample";
    this.frame.setAttribute("aria-label", `${action} ${this.sample.key}`);
  }

  press() {
    if (this.frame.classList.contains("covered")) this.cover(false);
    else view(this.sample, this.focus);
  }

  update() {
    const { sample, focus } = this;
    this.labels = labelsOf(sample);
    const state = this.labels.map(({ concept, marks }) => `${concept.key} ${marks.length}`).join();
    if (state === this.state) return;
    this.state = state;
    const drawn = this.labels.filter(({ concept }) => !focus || concept === focus);
    this.overlay.replaceChildren(...shapes(sample, drawn));
    this.prompt.replaceChildren(...promptParts(sample, this.labels));
    if (focus) {
      const best = bestDetection(sample, focus);
      if (!isLabel(best, focus)) this.overlay.append(rectangle(best.box, `box out ${focus.colour}`));
      const injected = marksOf(sample, focus).some(isInjected) ? " · injected" : "";
      this.badges.replaceChildren(badge(focus, confidence(best) + injected));
    } else {
      const badges = this.labels.map((label) => labelBadge(sample, label));
      this.badges.replaceChildren(...(badges.length ? badges : [badge({ colour: "clean" }, "clean")]));
    }
  }
}

function markRow(mark, concept) {
  const cells = [
    html("td", { class: "dotted" }, concept.name),
    html("td", {}, mark.detector ?? "injected"),
    html("td", {}, isInjected(mark) ? "" : confidence(mark)),
    html("td", {}, mark.box.join(", ")),
  ];
  return html("tr", { class: `${concept.colour} ${isLabel(mark, concept) ? "" : "out"}` }, ...cells);
}

function view(sample, focus) {
  const card = new Card(sample, focus);
  card.cover(false);
  card.frame.disabled = true;
  const rows = concepts.flatMap((concept) =>
    marksOf(sample, concept)
      .sort((a, b) => (b.confidence ?? 2) - (a.confidence ?? 2))
      .map((mark) => markRow(mark, concept)),
  );
  const heads = ["Concept", "From", "Confidence", "Box"].map((name) => html("th", {}, name));
  const table = html("table", { class: "text-2" }, html("tr", {}, ...heads), ...rows);
  const facts = `${sample.key} · ${sample.split} · ${sample.width}×${sample.height} · `;
  const about = html("p", { class: "note" }, facts, html("bdi", {}, sample.origin));
  const side = html("div", { tabindex: 0 }, card.badges, card.prompt, about, rows.length ? table : "");
  byId("viewed").replaceChildren(card.frame, side);
  byId("viewer").showModal();
}

byId("viewer").addEventListener("click", ({ target }) => {
  if (target === byId("viewer")) target.close(); // the backdrop
});
