// Talking to the server: lists of samples, and changes that are saved one after another.

async function ask(path, body) {
  const sending = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const gone = () => new Error("The server has stopped. Run the same command again, and open the new address.");
  const response = await fetch(path, body === undefined ? {} : sending).catch(() => Promise.reject(gone()));
  if (response.status === 403) throw gone(); // another sitting has taken the port
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Error(answer?.error ?? `The server answered ${response.status}.`);
  return answer;
}

// The samples that pass a query, in an order that stays while they are corrected.
class Selection {
  static async of(query) {
    return Object.assign(new Selection(), await ask("selections", query));
  }

  requests = new Map();
  loaded = new Map(); // by position

  page(page) {
    if (!this.requests.has(page)) {
      // In turn with the saves, or a page that was read before a change could arrive after it.
      const request = saving.then(() => ask(`selections/${this.number}/${page}`)).then((found) => {
        found.forEach((sample, place) => this.loaded.set(page * data.page + place, sample));
        return found;
      });
      request.catch(() => this.requests.delete(page));
      this.requests.set(page, request);
    }
    return this.requests.get(page);
  }

  async at(position) {
    await this.page(Math.floor(position / data.page));
    return this.loaded.get(position);
  }

  // Takes over a sample's new labels, in its copies too. Returns their positions.
  absorb({ checksum, marks, reviewed }) {
    const copies = [...this.loaded].filter(([, sample]) => sample.checksum === checksum);
    for (const [, sample] of copies) Object.assign(sample, { marks, reviewed });
    return copies.map(([position]) => position);
  }
}

let saving = Promise.resolve();
let unsaved = 0;

// `send` runs once the changes before it are saved, so it sees their result.
function save(send) {
  unsaved++;
  const sent = saving.then(send).finally(() => unsaved--);
  saving = sent.catch(() => {});
  return sent;
}

addEventListener("beforeunload", (event) => {
  if (unsaved) event.preventDefault();
});

const KEPT_PICTURES = 8;
const pictures = new Map();

// A sample's full-size image. Asking for it early has it decoded by the time it is shown.
function fullPicture(sample) {
  const picture = pictures.get(sample.key) ?? pictureOf(sample.full, "high");
  picture.decode().catch(() => pictures.delete(sample.key));
  pictures.delete(sample.key);
  pictures.set(sample.key, picture);
  if (pictures.size > KEPT_PICTURES) pictures.delete(pictures.keys().next().value);
  return picture;
}
