// A threshold for each concept: what it labels in the whole dataset, and the cases on its two sides.

const CASES_A_SIDE = 2;
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");
const decimal = (value) => (Number(value.toFixed(2)) === value ? value.toFixed(2) : String(value));

class Slider {
  constructor(concept, onMove) {
    this.concept = concept;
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
    this.below = html("div", { class: "cases below" });
    this.above = html("div", { class: "cases above" });
    const title = html("h3", { class: "dotted" }, html("label", { for: id }, concept.name), this.value);
    const attributes = { class: `panel slider ${concept.colour}`, "data-concept": concept.key };
    this.node = html(
      "article",
      attributes,
      html("div", {}, title, this.histogram(), this.input, this.effect, this.truth),
      html("div", {}, html("h4", {}, "Nearest below: left out"), this.below),
      html("div", {}, html("h4", {}, "Nearest above: counted"), this.above),
    );
  }

  histogram() {
    const { bestIfInjected, bestOtherwise } = this.concept;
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

  showEffect(stop) {
    const { threshold, stored, injected, labelled, bestIfInjected, bestOtherwise } = this.concept;
    const [right, others] = [sum(bestIfInjected.slice(stop)), sum(bestOtherwise.slice(stop))];
    const asStored = threshold === stored && labelSource() === data.labels;
    const now = asStored ? labelled : others + (labelSource() === "both" ? injected : right);
    const change = `${count(Math.abs(now - labelled))} ${now < labelled ? "fewer" : "more"}`;
    const note = now === labelled ? "as stored" : `${change} than stored`;
    this.effect.replaceChildren(
      html("strong", {}, count(now)),
      ` labelled, ${percent(now, data.total)}; ${note}`,
    );
    this.truth.textContent = injected
      ? `Detected in ${percent(right, injected)} of the injected images, and in ${count(others)} others.`
      : "";
  }

  showCases(holder, cases) {
    const cards = cases.map((one) => (one.card ??= new Card(one.sample, this.concept)));
    cards.forEach((card) => card.update());
    const none = html("p", { class: "note" }, "None in the gallery.");
    holder.replaceChildren(...(cards.length ? cards.map((card) => card.node) : [none]));
  }
}

function command(adjustable) {
  const settings = (moved().length ? moved() : adjustable).map(
    (concept) => concept.setting + decimal(concept.threshold),
  );
  if (labelSource() !== data.labels) settings.push(`captions.labels=${labelSource()}`);
  return ["icd caption DATASET OUT", ...settings].join(" --set ");
}
