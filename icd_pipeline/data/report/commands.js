// The commands that the page offers, ready to run as they are copied.

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// The page holds no absolute path, but a browser that opened it as a file knows where it lies.
function datasetFolder() {
  const { fromReport, fromShell } = data.dataset;
  if (location.protocol !== "file:" || fromReport === null) return fromShell;
  const path = decodeURIComponent(new URL(fromReport, location.href).pathname);
  return path.replace(/^\/(?=[A-Za-z]:)/, "");
}

function icd(command, outSuffix, ...flags) {
  const dataset = byId("dataset").value.replace(/\/+$/, "").replace(/^-/, "./-");
  return ["icd", command, dataset, `${dataset}-${outSuffix}`, ...flags].map(shellWord).join(" ");
}

function captionCommand(adjustable) {
  const chosen = moved().length ? moved() : adjustable;
  const settings = chosen.map(({ key, threshold }) => `captions.thresholds.${key}=${decimal(threshold)}`);
  if (labelSource() !== data.labels) settings.push(`captions.labels=${labelSource()}`);
  // Each choice gets its own OUT, since one that holds other work is refused.
  const outSuffix = chosen.map(({ key, threshold }) => `${key}-${decimal(threshold)}`).join("-");
  return icd("caption", outSuffix, ...settings.flatMap((setting) => ["--set", setting]));
}

function showCommands(adjustable) {
  byId("command").textContent = captionCommand(adjustable);
  byId("review-command").textContent = icd("review", "reviewed");
  for (const copy of document.querySelectorAll("[data-copies]")) copy.textContent = "Copy";
}

for (const copy of document.querySelectorAll("[data-copies]")) {
  copy.addEventListener("click", async () => {
    const command = byId(copy.dataset.copies);
    getSelection().selectAllChildren(command);
    try {
      await navigator.clipboard.writeText(command.textContent);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Press Ctrl+C"; // a page served over plain HTTP has no clipboard
    }
  });
}

byId("dataset").value = datasetFolder();
