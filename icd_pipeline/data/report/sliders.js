// A threshold for each concept: what it labels in the whole dataset, and the cases on its two sides.

const CASES_A_SIDE = 2;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");
const decimal = (value) => (Number(value.toFixed(2)) === value ? value.toFixed(2) : String(value));

class Slider {
  constructor(concept, { onMove, onOpen, onListMissed }) {
    Object.assign(this, { concept, onOpen });
    this.cases = samples
      .map((sample) => ({ sample, best: bestDetection(sample, concept)?.confidence }))
      .filter(({ best }) => best !== undefined)
      .sort((a, b) => a.best - b.best);

    const id = `threshold-${concepts.indexOf(concept)}`;
    this.input = html("input", { id, type: "range", min: 0, max: 1, step: 0.01 });
    this.input.addEventListener("input", () => {
      concept.threshold = Math.max(this.input.valueAsNumber, data.lowestStop / 100);
      onMove();
    });
    this.value = html("output", { for: id });
    this.effect = html("p", { class: "effect" });
    this.truth = html("p", { class: "note" });
    this.list = button({ class: "list" }, onListMissed, "Show the missed");
    this.below = html("div", { class: "cases below" });
    this.above = html("div", { class: "cases above" });
    const title = html("h3", { class: "dotted" }, html("label", { for: id }, concept.name), this.value);
    const attributes = { class: `panel slider ${concept.colour}`, "data-concept": concept.key };
    this.node = html(
      "article",
      attributes,
      html("div", {}, title, this.histogram(), this.input, this.effect, this.truth, this.list),
      html("div", {}, html("h4", {}, "Nearest below the threshold"), this.below),
      html("div", {}, html("h4", {}, "Nearest above it"), this.above),
    );
  }

  histogram() {
    const { bestIfInjected, bestOtherwise } = this.concept.all;
    const images = bestOtherwise.map((number, stop) => number + bestIfInjected[stop]);
    // By the square root, or the peaks at the two ends would flatten the doubtful middle.
    const heights = images.map((number) => Math.sqrt(number / Math.max(...images)));
    this.bars = heights.map((height, stop) => rectangle([stop, 1 - height, stop + 0.8, 1], ""));
    const frame = { viewBox: "0 0 101 1", preserveAspectRatio: "none", "aria-hidden": true };
    return svg("svg", { ...frame, class: "histogram" }, ...this.bars);
  }

  update() {
    const { threshold } = this.concept;
    const stop = Math.round(threshold * 100);
    this.input.value = threshold;
    this.input.style.setProperty("--at", `${100 * threshold}%`);
    this.value.textContent = decimal(threshold);
    this.bars.forEach((bar, index) => bar.classList.toggle("below", index < stop));
    this.showEffect(stop);
    const split = this.cases.filter(({ best }) => best < threshold).length;
    this.showCases(this.below, this.cases.slice(Math.max(0, split - CASES_A_SIDE), split));
    this.showCases(this.above, this.cases.slice(split, split + CASES_A_SIDE));
  }

  // How many of the `tally`'s samples would be labelled.
  labelled(tally, stop) {
    const { threshold, stored } = this.concept;
    if (threshold === stored && labelSource() === data.labels) return tally.labelled;
    const injected = labelSource() === "both" ? tally.injected : sum(tally.bestIfInjected.slice(stop));
    return injected + sum(tally.bestOtherwise.slice(stop));
  }

  showEffect(stop) {
    const { all, train, sought } = this.concept;
    const now = this.labelled(all, stop);
    const change = `${count(Math.abs(now - all.labelled))} ${now < all.labelled ? "fewer" : "more"}`;
    const note = now === all.labelled ? "as stored" : `${change} than stored`;
    const inTraining = this.labelled(train, stop);
    const share = percent(inTraining, data.train);
    const split = data.train < data.total ? `${count(inTraining)} of them are ${share} of the training samples` : `${share} of the samples`;
    this.effect.replaceChildren(html("strong", {}, count(now)), ` labelled, ${note}; ${split}.`);

    const missed = sought ? all.injected - sum(all.bestIfInjected.slice(stop)) : 0;
    const others = count(sum(all.bestOtherwise.slice(stop)));
    const still = missed && labelSource() !== "detections" ? " The missed stay labelled, since they were injected." : "";
    this.truth.textContent = `Missed in ${count(missed)} of the ${count(all.injected)} injected images, and detected in ${others} of the others.${still}`;
    this.truth.hidden = !(sought && all.injected);
    this.list.hidden = !missed;
  }

  showCases(holder, cases) {
    const focus = this.concept;
    const options = { focus, doubts: (sample) => nearMisses(sample, [focus]) };
    const open = ({ sample }) => this.onOpen(sample, this.cases.map((entry) => entry.sample));
    const cards = cases.map((entry) => (entry.card ??= new Card(entry.sample, open, options)));
    cards.forEach((card) => card.update());
    const none = html("p", { class: "note" }, "None in the gallery.");
    holder.replaceChildren(...(cards.length ? cards.map((card) => card.node) : [none]));
  }
}
