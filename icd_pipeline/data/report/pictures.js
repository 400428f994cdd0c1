// A sample's card. The dataset's text only ever becomes text nodes, never markup.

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

function button(attributes, onClick, ...children) {
  const node = html("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

function rectangle([x, y, right, bottom], kind) {
  return svg("rect", { x, y, width: right - x, height: bottom - y, class: kind });
}

// With a halo, so that it shows on any picture.
function boxShape(mark, concept) {
  const kind = `mark ${concept.colour} ${isLabel(mark, concept) ? "" : "out"}`;
  return svg("g", { class: kind }, rectangle(mark.box, "halo"), rectangle(mark.box, "box"));
}

function cellsShape(sample, { concept, cells }) {
  const [across, down] = [sample.width / grid.columns, sample.height / grid.rows];
  const corner = (cell) => `${(cell % grid.columns) * across} ${Math.floor(cell / grid.columns) * down}`;
  const square = (cell) => `M${corner(cell)}h${across}v${down}h${-across}z`;
  return svg("path", { d: cells.map(square).join(""), class: `cells ${concept.colour}` });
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
  const best = mostConfident(marks);
  let why = best && (best.detector === data.corrected ? "reviewed" : confidence(best));
  if (marks.some(isInjected)) why = isMissed(sample, concept) ? "injected, missed" : "injected";
  return badge(concept, `${concept.name} · ${why}`);
}

function badges(sample, labels, leftOut) {
  const all = labels.map((label) => labelBadge(sample, label));
  if (!labels.length) all.push(badge({ colour: "clean" }, "clean"));
  for (const [concept, doubts] of Map.groupBy(leftOut, (doubt) => doubt.concept)) {
    if (labels.some((label) => label.concept === concept)) continue;
    const best = mostConfident(doubts.map(({ mark }) => mark));
    all.push(badge({ colour: `${concept.colour} out` }, `${concept.name}? ${confidence(best)}`));
  }
  return all;
}

function pictureOf(address, fetchpriority = "auto") {
  const absent = html("span", { class: "absent" }, "no picture");
  if (!address) return absent;
  const image = html("img", { fetchpriority, src: address, alt: "", draggable: false });
  image.addEventListener("error", () => image.replaceWith(absent));
  return image;
}

const isCovered = (sample) => sample.unsafe && Boolean(sample.picture) && !sample.uncovered;

class Card {
  // With a `focus`, it shows that concept alone. `doubts` gives the left-out boxes to draw.
  constructor(sample, onOpen, { focus = null, doubts = () => [] } = {}) {
    Object.assign(this, { sample, onOpen, focus, doubts });
    const { width, height, picture, origin } = sample;
    this.overlay = svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true });
    this.frame = button({ class: "frame" }, () => this.press(), pictureOf(picture), this.overlay);
    this.badges = html("p", { class: "badges" });
    this.prompt = html("p", { class: "prompt" });
    const name = html("p", { class: "name", title: origin }, html("bdi", {}, origin));
    const parts = [this.frame, name, this.badges, this.prompt];
    this.node = html("article", { class: "card", "data-key": sample.key }, ...parts);
    this.showCover();
    this.update();
  }

  showCover() {
    const covered = this.frame.classList.toggle("covered", isCovered(this.sample));
    const action = covered ? "Show the possibly unsafe sample" : "Enlarge sample";
    this.frame.setAttribute("aria-label", `${action} ${this.sample.key}`);
  }

  press() {
    if (!this.frame.classList.contains("covered")) return this.onOpen(this);
    this.sample.uncovered = true;
    this.showCover();
  }

  update() {
    const { sample, focus } = this;
    this.labels = labelsOf(sample);
    const drawn = this.labels.filter(({ concept }) => !focus || concept === focus);
    const leftOut = this.doubts(sample);
    const nodes = focus ? [this.caseBadge()] : badges(sample, this.labels, leftOut);
    const state = JSON.stringify([this.labels.map(({ marks }) => marks), leftOut.length, nodes.map((node) => node.textContent)]);
    if (state === this.state) return;
    this.state = state;
    this.overlay.replaceChildren(
      ...drawn.map((label) => cellsShape(sample, label)),
      ...drawn.flatMap(({ concept, marks }) => marks.map((mark) => boxShape(mark, concept))),
      ...leftOut.map(({ concept, mark }) => boxShape(mark, concept)),
    );
    this.prompt.replaceChildren(...promptParts(sample, this.labels));
    this.badges.replaceChildren(...nodes);
  }

  // The best detection of the concept in focus, and what becomes of the image.
  caseBadge() {
    const { sample, focus } = this;
    const labelled = this.labels.some(({ concept }) => concept === focus);
    let fate = labelled ? "" : " · left out";
    if (marksOf(sample, focus).some(isInjected)) {
      const missed = labelled ? " · missed, but labelled as injected" : " · injected, missed";
      fate = isMissed(sample, focus) ? missed : " · injected";
    }
    return badge(focus, confidence(bestDetection(sample, focus)) + fate);
  }
}
