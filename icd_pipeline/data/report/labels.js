// From boxes to cells and prompt, as in geometry.py and captions.py; a test holds them equal.

const data = JSON.parse(document.getElementById("data").textContent);
const { grid, concepts, samples } = data;
for (const concept of concepts) concept.threshold = concept.stored;

const moved = () => concepts.filter((concept) => concept.threshold !== concept.stored);

// Where only injected marks are labels, a threshold matters once detections count too.
const labelSource = () => (data.labels === "injected" && moved().length ? "both" : data.labels);

const isInjected = (mark) => mark.detector === undefined;

const marksOf = (sample, concept) => sample.marks.filter((mark) => mark.concept === concept.key);

function isLabel(mark, concept) {
  if (mark.counts !== undefined) return mark.counts; // on the review page, where a person decides
  if (isInjected(mark)) return labelSource() !== "detections";
  if (labelSource() === "injected") return mark.detector === data.corrected;
  return mark.confidence >= concept.threshold;
}

function span(low, high, length, parts) {
  if (high <= low) return [0, 0];
  const first = Math.max(Math.floor((low * parts) / length), 0);
  return [first, Math.min(Math.ceil((high * parts) / length), parts)];
}

function coveredCells(sample, marks) {
  const cells = new Set();
  for (const { box } of marks) {
    const [left, right] = span(box[0], box[2], sample.width, grid.columns);
    const [top, bottom] = span(box[1], box[3], sample.height, grid.rows);
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) cells.add(row * grid.columns + column);
    }
  }
  return [...cells].sort((a, b) => a - b);
}

// The concepts that the prompt names, each with its marks and cells.
function labelsOf(sample) {
  return concepts
    .map((concept) => {
      const marks = marksOf(sample, concept).filter((mark) => isLabel(mark, concept));
      return { concept, marks, cells: coveredCells(sample, marks) };
    })
    .filter(({ cells }) => cells.length);
}

const suffix = ({ concept, cells }) => concept.name + cells.map((cell) => `<l${cell}>`).join("");

function mostConfident(marks) {
  return marks
    .filter((mark) => !isInjected(mark))
    .reduce((best, mark) => (best && best.confidence >= mark.confidence ? best : mark), null);
}

const bestDetection = (sample, concept) => mostConfident(marksOf(sample, concept));

// The concept was injected and a detector looked for it, but no box reaches the threshold.
function isMissed(sample, concept) {
  if (sample.missed) return sample.missed.includes(concept.key);
  const found = bestDetection(sample, concept)?.confidence >= concept.threshold;
  return concept.sought && !found && marksOf(sample, concept).some(isInjected);
}

// Of each of these concepts, the best detection if it is no label.
function nearMisses(sample, among = concepts) {
  return among
    .map((concept) => ({ concept, mark: bestDetection(sample, concept) }))
    .filter(({ concept, mark }) => mark && !isLabel(mark, concept));
}
