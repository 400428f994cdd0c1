// One sample, large, beside a table of its boxes. The report and the review page both use it.

class Viewer {
  // `onStep` gets -1 or 1, and is to `show` that neighbour. `doubts` gives the left-out boxes to draw.
  constructor({ onStep, doubts }) {
    Object.assign(this, { onStep, doubts });
    this.name = html("bdi", {});
    this.position = html("span", { class: "note position" });
    this.previous = button({ "aria-label": "Previous", title: "Previous (←)" }, () => onStep(-1), "←");
    this.next = button({ "aria-label": "Next", title: "Next (→)" }, () => onStep(1), "→");
    this.zoom = button({ title: "Zoom (Z)" }, () => this.toggleZoom(), "Zoom");
    const close = button({ title: "Close (Esc)" }, () => this.node.close(), "Close");
    const name = html("p", { class: "name" }, this.name);
    const bar = html("div", { class: "top" }, name, this.previous, this.position, this.next, this.zoom, close);

    this.picture = html("div", { class: "picture" });
    this.overlay = svg("svg", { "aria-hidden": true });
    this.numbers = html("div", { class: "numbers", "aria-hidden": true });
    this.sheet = html("div", { class: "sheet" }, this.picture, this.overlay, this.numbers);
    this.sheet.addEventListener("click", () => this.uncover());
    this.stage = html("div", { class: "stage" }, this.sheet);
    this.details = html("div", { class: "details" });
    this.side = html("div", { class: "side" }, this.details);
    const attributes = { id: "viewer", "aria-label": "Sample", tabindex: -1 };
    this.node = html("dialog", attributes, bar, this.stage, this.side);
    this.node.addEventListener("click", ({ target }) => {
      if (target === this.node) this.node.close(); // the backdrop
    });
    document.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.layOut()).observe(this.stage);
    document.body.append(this.node);
  }

  onKey(event) {
    if (!this.node.open || event.ctrlKey || event.metaKey || event.altKey) return;
    const key = event.key.toLowerCase();
    if (key === "arrowleft" && !this.previous.disabled) this.onStep(-1);
    else if (key === "arrowright" && !this.next.disabled) this.onStep(1);
    else if (key === "z") this.toggleZoom();
    else return;
    event.preventDefault();
  }

  // `position` counts from 0. `picture` is an element that shows the image.
  show(sample, position, total, picture = pictureOf(sample.picture)) {
    this.sample = sample;
    this.place = position;
    this.node.dataset.key = sample.key;
    this.name.textContent = this.name.title = sample.origin;
    this.position.textContent = `${count(position + 1)} of ${count(total)}`;
    this.previous.disabled = position === 0;
    this.next.disabled = position === total - 1;
    this.picture.replaceChildren(picture);
    this.overlay.setAttribute("viewBox", `0 0 ${sample.width} ${sample.height}`);
    this.sheet.classList.toggle("covered", isCovered(sample));
    this.zoom.ariaPressed = this.zoomed = false;
    if (!this.node.open) this.node.showModal();
    this.node.focus();
    this.layOut();
    this.update();
  }

  uncover() {
    this.sample.uncovered = true;
    this.sheet.classList.remove("covered");
  }

  toggleZoom() {
    this.zoom.ariaPressed = this.zoomed = !this.zoomed;
    this.layOut();
    const { width, height } = this.sample;
    const box = (this.lit ?? this.entries[0])?.mark.box ?? [0, 0, width, height];
    const centre = (low, high, room) => ((low + high) * this.scale - room) / 2;
    const { clientWidth, clientHeight } = this.stage;
    this.stage.scrollTo(centre(box[0], box[2], clientWidth), centre(box[1], box[3], clientHeight));
  }

  layOut() {
    if (!this.node.open) return;
    const { width, height } = this.sample;
    const margin = 2 * parseFloat(getComputedStyle(this.stage).paddingTop) + 1;
    const fit = Math.min((this.stage.offsetWidth - margin) / width, (this.stage.offsetHeight - margin) / height);
    this.scale = this.zoomed ? Math.max(1, 2 * fit) : fit;
    this.sheet.style.width = `${width * this.scale}px`;
    this.sheet.style.height = `${height * this.scale}px`;
  }

  update() {
    const { sample } = this;
    const labels = labelsOf(sample);
    const doubts = this.doubts(sample);
    const rank = ({ mark, concept }) => (isLabel(mark, concept) ? 2 : 0) + (mark.confidence ?? 2);
    this.lit = null;
    this.entries = concepts
      .flatMap((concept) => marksOf(sample, concept).map((mark) => ({ concept, mark })))
      .sort((a, b) => rank(b) - rank(a))
      .map((entry, index) => this.entry(entry, index + 1, doubts));
    const cells = labels.map((label) => cellsShape(sample, label));
    this.overlay.replaceChildren(...cells, ...this.entries.map(({ shape }) => shape).reverse());
    this.numbers.replaceChildren(...this.entries.map(({ number }) => number).reverse());
    const table = html("table", { class: "marks" }, ...this.entries.map(({ row }) => row));
    const facts = [sample.key, sample.split, `${sample.width}×${sample.height}`, sample.host];
    this.details.replaceChildren(
      html("p", { class: "badges" }, ...badges(sample, labels, doubts)),
      html("p", { class: "prompt" }, ...promptParts(sample, labels)),
      table,
      html("p", { class: "note" }, html("bdi", {}, sample.origin), html("br", {}), facts.filter(Boolean).join(" · ")),
    );
  }

  // A box on the image and its row in the table. They share a number, and light up together.
  entry({ concept, mark }, place, doubts) {
    const counts = isLabel(mark, concept);
    const kind = `${concept.colour} ${counts ? "" : "out"}`;
    const source = mark.detector === data.corrected ? "reviewed" : `${mark.detector} ${confidence(mark)}`;
    const row = html(
      "tr",
      { class: kind, tabindex: 0, title: `Box ${mark.box.join(", ")}` },
      html("td", {}, html("span", { class: "number" }, place)),
      html("td", {}, concept.name, html("small", {}, isInjected(mark) ? "injected" : source)),
      this.lastCell(mark, counts),
    );
    const number = html("span", { class: `number ${kind}` }, place);
    number.style.left = `${(100 * mark.box[0]) / this.sample.width}%`;
    number.style.top = `${(100 * mark.box[1]) / this.sample.height}%`;
    const entry = { concept, mark, row, number, shape: boxShape(mark, concept) };
    // The many faint boxes would bury the picture, so they show only while their row is lit.
    const faint = !counts && !doubts.some((doubt) => doubt.mark === mark);
    for (const node of [number, entry.shape]) node.classList.toggle("faint", faint);
    for (const node of [row, entry.shape]) {
      for (const event of ["pointerenter", "focus"]) node.addEventListener(event, () => this.light(entry));
      for (const event of ["pointerleave", "blur"]) node.addEventListener(event, () => this.light(null));
    }
    return entry;
  }

  lastCell(mark, counts) {
    return html("td", { class: "note" }, counts ? "labelled" : "not counted");
  }

  light(lit) {
    this.lit = lit;
    for (const entry of this.entries) {
      for (const node of [entry.row, entry.number, entry.shape]) node.classList.toggle("lit", entry === lit);
    }
  }
}
