// Uploads pictures, archives and label files, and asks the operator whatever the server cannot tell from them.
import { parse, refresh } from "./admin.js";

const ARCHIVE = /\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$/i;
const [FILES_A_BATCH, BYTES_A_BATCH, LARGEST_PICTURE] = [60, 16 * 2 ** 20, 64 * 2 ** 20];
const SKIPS_SHOWN = 200;
const form = document.getElementById("upload");
const bar = form?.querySelector("progress");
const outcome = document.getElementById("outcome");
const asking = document.getElementById("asking");

const make = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });
const counted = (number, one, many) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
class Cancelled extends Error {}

function formData(values) {
  const body = new FormData();
  for (const [name, value] of Object.entries(values)) body.append(name, value);
  return body;
}

// Unlike fetch, XMLHttpRequest reports how much it has sent. The result is null if a kept archive is gone.
function post(path, body, onprogress = null) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  request.open("POST", `corpus/${path}`);
  request.setRequestHeader("X-CSRFToken", form.elements.csrf_token.value);
  request.upload.onprogress = onprogress;
  request.onerror = () => reject(new Error("the connection was lost"));
  request.onload = () => {
    const faults = { 200: "you are signed out", 413: "a file is too large for the server or its proxy" };
    if (request.response || request.status === 410) resolve(request.response);
    else reject(new Error(faults[request.status] ?? `the server answered ${request.status}`));
  };
  request.send(body);
  return promise;
}

// Shows a question, or the categories found, and resolves to the fields that answer it.
function ask({ question, found, unsorted, levels }, answers) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const [text, list, label, select, proceed, cancel] = asking.querySelectorAll("p, .choices, label, select, button");
  const pictures = counted(found?.reduce((sum, [, count]) => sum + count, 0) ?? 0, "picture", "pictures");
  const sentences = [
    found?.length ? `Found ${pictures} in ${counted(found.length, "category", "categories")}. Visitors will be asked for these names.` : "",
    unsorted ? `${counted(unsorted, "picture has", "pictures have")} no category, and will wait under Unsorted.` : "",
  ];
  text.textContent = question?.text ?? sentences.join(" ");
  list.replaceChildren(...(found ?? []).map(([name, count]) => make("span", `${name} (${count.toLocaleString("en")})`, "badge")));
  list.hidden = !found?.length;
  label.textContent = question?.name === "encoding" ? "Which of these reads correctly?" : "Folders that name the categories";
  const choices = question?.choices ?? [...("level" in answers ? [] : [["", "As found above"]]), ...levels];
  select.replaceChildren(...choices.map(([value, meaning]) => new Option(meaning, value, false, !question && value === answers.level)));
  select.parentElement.hidden = !question && choices.length < 2;
  proceed.textContent = question ? "Continue" : "Import";
  select.onchange = () => question || resolve({ level: select.value });
  proceed.onclick = () => resolve(question ? { [question.name]: select.value } : { confirmed: "" });
  cancel.onclick = () => reject(new Cancelled());
  outcome.replaceChildren();
  [bar.hidden, asking.hidden] = [true, false];
  asking.focus();
  return promise.finally(() => (asking.hidden = true));
}

function showProgress(text, value, max) {
  if (outcome.textContent !== text) outcome.replaceChildren(text);
  bar.hidden = false;
  if (value < max) Object.assign(bar, { max, value });
  else bar.removeAttribute("value");
}

async function* walk(entry) {
  if (entry.isFile) return yield { path: entry.fullPath.slice(1), file: await new Promise(entry.file.bind(entry)) };
  const reader = entry.createReader();
  // A reader gives a folder's entries a hundred at a time.
  for (let found; (found = await new Promise(reader.readEntries.bind(reader))).length; ) {
    for (const child of found) yield* walk(child);
  }
}

// Small batches let progress show, and a failure lose little.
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

async function* sendPictures(files, category) {
  const answers = {};
  let layout;
  do {
    layout = await post("layout", JSON.stringify({ paths: files.map(({ path }) => path), category, level: Number(answers.level) || null }));
    if (layout.question || layout.found) Object.assign(answers, await ask(layout, answers));
  } while (layout.question || (layout.found && !("confirmed" in answers)));
  const wanted = files.map((item, index) => ({ ...item, category: layout.categories[index] }));
  const all = batches(wanted.filter((item) => item.category !== null));
  for (const [index, batch] of all.entries()) {
    showProgress("Uploading. Keep this page open.", index, all.length);
    const body = formData(batch === all.at(-1) ? {} : { more: "" });
    for (const item of batch) {
      if (item.file.size > LARGEST_PICTURE) {
        body.append("too_large", item.path);
        continue;
      }
      body.append("file", item.file, item.path);
      body.append("category", item.category);
    }
    yield await post("pictures", body);
  }
}

async function sendArchive(file, category) {
  const answers = { category, name: file.name };
  const onprogress = ({ loaded, total }) => showProgress(`${loaded < total ? "Uploading" : "Reading"} ${file.name}. Keep this page open.`, loaded, total);
  const send = (source) => post("archive", formData({ ...answers, ...source }), onprogress);
  let reply = await send({ file });
  while (reply.kept) {
    const { kept } = reply;
    const discard = () => navigator.sendBeacon("corpus/archive", formData({ kept, cancelled: "", csrf_token: form.elements.csrf_token.value }));
    addEventListener("pagehide", discard);
    try {
      Object.assign(answers, await ask(reply, answers));
    } catch (error) {
      discard();
      throw error;
    } finally {
      removeEventListener("pagehide", discard);
    }
    // With several web servers, the one that answers may not be the one that kept it.
    reply = (await send({ kept })) ?? (await send({ file }));
  }
  return reply;
}

async function upload(chosen) {
  const replies = [];
  const category = form.elements.category.value.trim();
  const { files = [], archives = [] } = Object.groupBy(chosen, ({ path }) => (ARCHIVE.test(path) ? "archives" : "files"));
  let ending = "";
  try {
    if (files.length) for await (const reply of sendPictures(files, category)) replies.push(reply);
    for (const { file } of archives) replies.push(await sendArchive(file, category));
  } catch (error) {
    if (error instanceof Cancelled) ending = make("p", "Cancelled.", "notice");
    else ending = make("p", `The upload stopped: ${error.message}. What was added is kept, and you can send it all again.`, "notice bad");
  }
  const [added, present, skipped] = ["added", "already_present", "skipped_count"].map((name) => replies.reduce((sum, reply) => sum + (reply[name] ?? 0), 0));
  const summary = make("p", `Added ${added}, already present ${present}, skipped ${skipped}.`, `notice ${skipped ? "warning" : "good"}`);
  const skips = make("ul", "");
  for (const [name, reason] of replies.flatMap((reply) => reply.skipped).slice(0, SKIPS_SHOWN)) {
    skips.append(make("li", `${name}: ${/\.[ct]sv$/i.test(name) ? "if it holds labels, import it under Unsorted" : reason}`));
  }
  outcome.replaceChildren(replies.length || !ending ? summary : "", ending, skipped ? skips : "");
  bar.hidden = true;
  await refresh();
}

function takeUploads() {
  let queue = Promise.resolve();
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
}

// Loading the page that refuses a label file would forget the chosen file, so only its question is taken.
function takeLabels(labels) {
  const questions = labels.querySelector("#label-questions");
  labels.elements.labels.onchange = () => questions.replaceChildren();
  labels.onsubmit = async (event) => {
    event.preventDefault();
    const response = await fetch(labels.action, { method: "POST", body: new FormData(labels), redirect: "manual" }).catch(() => null);
    if (response?.type === "opaqueredirect") return location.reload();
    const newer = response && (await parse(response));
    const failure = make("p", newer?.querySelector("main p")?.textContent ?? "The file could not be sent. Choose it again.", "notice bad");
    questions.replaceChildren(...(newer?.getElementById(questions.id)?.childNodes ?? [failure]));
    questions.querySelector("select")?.focus();
  };
}

if (form) takeUploads();
else takeLabels(document.getElementById("labels"));
