// Sends dropped or chosen files in small batches, so that progress shows and a failure loses little.
import { refresh } from "./admin.js";

const ARCHIVE = /\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$/i;
const [FILES_A_BATCH, BYTES_A_BATCH, LARGEST_PICTURE] = [60, 16 * 2 ** 20, 64 * 2 ** 20];
const form = document.getElementById("upload");
const bar = form.querySelector("progress");
const outcome = document.getElementById("outcome");
let queue = Promise.resolve();

const make = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });

async function post(path, body) {
  const headers = { "X-CSRFToken": form.elements.csrf_token.value };
  const response = await fetch(`corpus/${path}`, { method: "POST", body, headers });
  if (response.redirected) throw new Error("you are signed out");
  if (!response.ok) throw new Error(response.status === 413 ? "a file is too large for the server or its proxy" : `the server answered ${response.status}`);
  return response.json();
}

async function* walk(entry) {
  if (entry.isFile) return yield { path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) };
  const reader = entry.createReader();
  // A reader gives a folder's entries a hundred at a time.
  for (let found; (found = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const child of found) yield* walk(child);
  }
}

function batches(pictures) {
  const all = [];
  let bytes = Infinity;
  for (const picture of pictures) {
    if ((bytes += picture.file.size) > BYTES_A_BATCH || all.at(-1).length === FILES_A_BATCH) {
      all.push([]);
      bytes = picture.file.size;
    }
    all.at(-1).push(picture);
  }
  return all;
}

async function upload(chosen) {
  const total = { added: 0, already_present: 0, skipped: [] };
  const category = form.elements.category.value.trim();
  Object.assign(bar, { hidden: false, max: chosen.length || 1, value: 0 });
  outcome.replaceChildren("Uploading. Keep this page open.");

  async function send(path, items, more) {
    const body = new FormData();
    for (const item of items) {
      if (item.file.size > LARGEST_PICTURE) {
        body.append("too_large", item.path);
        continue;
      }
      body.append("file", item.file, item.path);
      body.append("category", category || item.folder || "");
    }
    if (more) body.append("more", "");
    const { added, already_present, skipped } = await post(path, body);
    total.added += added;
    total.already_present += already_present;
    total.skipped.push(...skipped);
    bar.value += items.length;
  }

  let failure;
  try {
    const files = chosen.filter(({ path }) => !ARCHIVE.test(path));
    const folders = await post("layout", JSON.stringify(files.map(({ path }) => path)));
    const wanted = files.map((item, index) => ({ ...item, folder: folders[index] })).filter(({ folder }) => folder !== null);
    const all = batches(wanted);
    for (const batch of all) await send("pictures", batch, batch !== all.at(-1));
    for (const item of chosen) if (ARCHIVE.test(item.path)) await send("archive", [item]);
  } catch (error) {
    failure = make("p", `The upload stopped: ${error.message}. What was added is kept, and you can send it all again.`, "notice bad");
  }
  const summary = `Added ${total.added}, already present ${total.already_present}, skipped ${total.skipped.length}.`;
  const skips = make("ul", "");
  skips.append(...total.skipped.slice(0, 200).map(([name, reason]) => make("li", `${name}: ${reason}`)));
  outcome.replaceChildren(make("p", summary, `notice ${total.skipped.length ? "warning" : "good"}`), failure ?? "", total.skipped.length ? skips : "");
  bar.hidden = true;
  await refresh();
}

const enqueue = (chosen) => (queue = queue.then(() => upload(chosen)));

form.onsubmit = (event) => event.preventDefault();
form.onchange = ({ target }) => {
  if (!target.files?.length) return;
  enqueue([...target.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
  target.value = "";
};
addEventListener("dragover", (event) => {
  event.preventDefault();
  form.classList.add("over");
});
addEventListener("dragleave", () => form.classList.remove("over"));
addEventListener("drop", async (event) => {
  event.preventDefault();
  form.classList.remove("over");
  const chosen = [];
  for (const entry of [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry())) {
    if (entry) for await (const item of walk(entry)) chosen.push(item);
  }
  if (chosen.length) enqueue(chosen);
});
