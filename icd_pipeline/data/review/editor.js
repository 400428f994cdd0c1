// The shared viewer, with boxes that can be drawn, moved and deleted. Konva has the handles.

const SMALLEST_BOX = 4; // pixels of the screen; a shorter drag is a click
const sameMark = (a, b) => a?.concept === b.concept && String(a.box) === String(b.box);

class Editor extends Viewer {
  // `onEdit` gets the label to remove and the one to add, either of which may be null.
  constructor({ onEdit, isEditable, ...options }) {
    super(options);
    Object.assign(this, { onEdit, isEditable });
    this.pen = concepts[0];
    this.pens = html("div", { class: "pens", role: "group", "aria-label": "Concept to draw" });
    this.pens.append(html("span", { class: "note" }, "Drag to draw"), ...concepts.map((concept, index) => {
      const key = index < 9 ? html("kbd", {}, index + 1) : "";
      return button({ class: `dotted ${concept.colour}` }, () => this.choosePen(concept), concept.name, key);
    }));
    this.side.prepend(this.pens);

    // The canvas covers only what is in view, so a zoomed image of any size costs the same.
    this.surface = html("div", { class: "surface" });
    this.sheet.append(this.surface);
    this.canvas = new Konva.Stage({ container: this.surface });
    this.boxes = new Konva.Group();
    this.draft = new Konva.Rect({ strokeWidth: 2, strokeScaleEnabled: false, listening: false, visible: false });
    this.handles = new Konva.Transformer({
      rotateEnabled: false, flipEnabled: false, keepRatio: false, ignoreStroke: true,
      anchorSize: 9, anchorCornerRadius: 2, anchorStroke: "#000", borderStroke: "#fff",
    });
    this.layer = new Konva.Layer();
    this.canvas.add(this.layer.add(this.boxes, this.draft, this.handles));
    this.canvas.on("pointerdown", (event) => this.beginDrawing(event));
    addEventListener("pointermove", (event) => this.draw(event));
    addEventListener("pointerup", () => this.endDrawing());
    addEventListener("pointercancel", () => this.dropDraft());
    this.stage.addEventListener("scroll", () => this.layOut());
    this.node.addEventListener("cancel", (event) => {
      if (this.selected || this.corner) event.preventDefault(); // Esc first lets go of the box
      this.dropDraft();
      this.select(null);
    });
    this.choosePen(this.pen);
  }

  show(sample, ...rest) {
    if (sample !== this.sample || !this.node.open) {
      this.selected = null;
      this.dropDraft();
    }
    super.show(sample, ...rest);
  }

  layOut() {
    super.layOut();
    if (!this.node.open) return;
    const [sheet, stage] = [this.sheet, this.stage].map((node) => node.getBoundingClientRect());
    const [x, y] = [stage.left - sheet.left, stage.top - sheet.top];
    Object.assign(this.surface.style, { left: `${x}px`, top: `${y}px` });
    this.canvas.size({ width: this.stage.clientWidth, height: this.stage.clientHeight });
    this.layer.position({ x: -x, y: -y }).scale({ x: this.scale, y: this.scale });
    this.handles.forceUpdate();
  }

  update() {
    super.update();
    this.handles.nodes([]);
    this.boxes.destroyChildren();
    const area = ({ mark: { box } }) => (box[2] - box[0]) * (box[3] - box[1]);
    // Small boxes lie on top, or a large one would make them impossible to pick.
    for (const entry of this.entries.filter(({ mark }) => mark.counts).sort((a, b) => area(b) - area(a))) {
      this.boxes.add((entry.grip = this.grip(entry)));
      entry.row.addEventListener("focus", () => this.select(entry.mark));
    }
    this.select(this.selected);
    this.layer.drawHit(); // at once, since a drag may begin before the next frame
  }

  // What the pointer takes hold of. The viewer draws the box itself.
  grip(entry) {
    const [x, y, right, bottom] = entry.mark.box;
    const grip = new Konva.Rect({ x, y, width: right - x, height: bottom - y, draggable: true });
    // Another concept's box must not be in the way of drawing. Its row still selects it.
    grip.listening(this.isEditable(entry.mark) || entry.concept === this.pen);
    const { width, height } = this.sample;
    grip.on("pointerenter", () => this.hover(entry));
    grip.on("pointerleave", () => this.hover(null));
    grip.on("pointerdown", ({ evt }) => {
      grip.draggable(!evt.shiftKey);
      this.select(entry.mark);
    });
    grip.on("dragmove", () => {
      grip.x(Math.min(Math.max(grip.x(), 0), width - grip.width()));
      grip.y(Math.min(Math.max(grip.y(), 0), height - grip.height()));
    });
    grip.on("dragend transformend", () => this.replace(entry.mark, entry.mark.concept, this.boxOf(grip)));
    return grip;
  }

  hover(entry) {
    this.surface.style.cursor = entry ? "move" : "";
    this.light(entry);
  }

  select(mark) {
    const chosen = this.entries.find((entry) => entry.grip && sameMark(mark, entry.mark));
    this.selected = chosen?.mark;
    this.handles.nodes(chosen ? [chosen.grip] : []);
    // On a thin box, eight handles would leave nothing to drag it by.
    const thin = chosen && Math.min(chosen.grip.width(), chosen.grip.height()) * this.scale < 28;
    const corners = ["top-left", "top-right", "bottom-left", "bottom-right"];
    const sides = ["top-center", "bottom-center", "middle-left", "middle-right"];
    this.handles.enabledAnchors(thin ? corners : [...corners, ...sides]);
    for (const entry of this.entries) entry.row.classList.toggle("selected", entry === chosen);
  }

  // In whole pixels inside the image; null if nothing is left of it.
  boxOf(shape) {
    const { x, y, width, height } = shape.getClientRect({ relativeTo: this.layer, skipStroke: true });
    const limits = [this.sample.width, this.sample.height];
    const box = [x, y, x + width, y + height].map((edge, index) =>
      Math.min(Math.max(Math.round(edge), 0), limits[index % 2]),
    );
    return box[0] < box[2] && box[1] < box[3] ? box : null;
  }

  replace(old, concept, box) {
    if (!box) return this.update();
    this.selected = { concept, box };
    this.onEdit(this.sample, old, this.selected);
  }

  beginDrawing({ target, evt }) {
    if (evt.button || (target !== this.canvas && !(evt.shiftKey && target.parent === this.boxes))) return;
    this.select(null);
    this.corner = this.layer.getRelativePointerPosition();
    const stroke = getComputedStyle(this.pens.querySelector("[aria-pressed=true]")).getPropertyValue("--hue");
    this.draft.setAttrs({ ...this.corner, width: 0, height: 0, stroke, visible: true });
  }

  draw(event) {
    if (!this.corner) return;
    this.canvas.setPointersPositions(event);
    const { x, y } = this.layer.getRelativePointerPosition();
    this.draft.size({ width: x - this.corner.x, height: y - this.corner.y });
  }

  endDrawing() {
    if (!this.corner) return;
    const shortest = Math.min(Math.abs(this.draft.width()), Math.abs(this.draft.height()));
    if (shortest * this.scale >= SMALLEST_BOX) this.replace(null, this.pen.key, this.boxOf(this.draft));
    this.dropDraft();
  }

  dropDraft() {
    this.corner = null;
    this.draft.hide();
  }

  choosePen(concept) {
    this.pen = concept;
    this.pens.querySelectorAll("button").forEach((pen, index) => (pen.ariaPressed = concepts[index] === concept));
    if (this.node.open && this.selected && this.selected.concept !== concept.key) {
      this.replace(this.selected, concept.key, this.selected.box);
    }
  }

  deleteSelected() {
    if (this.selected) this.onEdit(this.sample, this.selected, null);
  }

  lastCell(mark, counts) {
    const edit = () => (counts ? this.onEdit(this.sample, mark, null) : this.onEdit(this.sample, null, mark));
    return html("td", {}, button({}, edit, counts ? "Delete" : "Take"));
  }
}
