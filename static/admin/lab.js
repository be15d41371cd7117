// The tuning lab: starting jobs without leaving the page, and drawing a tile's noise at any alpha.
import { parse, update } from "./admin.js";
import "../grid.js";

const GAIN = 6;
const MASKS = {
  none: { mask: 0, sensitivity: 0 },
  centred: { mask: 0.635, centre: "middle", sensitivity: 0 },
  activation: { mask: 0.635, centre: "activation", sensitivity: 0 },
  sensitivity: { mask: 0, sensitivity: 1 },
};
const form = document.getElementById("settings");
const fields = form.elements;
const slider = document.getElementById("alpha-slider");
const decoded = new WeakMap();
const number = (field) => Number(field.value.replace(",", "."));

async function pixels(source) {
  const image = Object.assign(new Image(), { src: source });
  await image.decode();
  const context = new OffscreenCanvas(image.width, image.height).getContext("2d");
  context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, image.width, image.height).data;
}

// Alpha scales the noise's U and V and leaves its Y, so the last run's noise gives a fair likeness of the next.
async function drawPreview(row) {
  const canvases = [...row.querySelectorAll("canvas")];
  if (!decoded.has(row)) decoded.set(row, Promise.all([row.querySelector("img").src, canvases[0].dataset.tile].map(pixels)));
  const [clean, tile] = await decoded.get(row);
  const scale = Number(row.dataset.alpha) ? alpha() / row.dataset.alpha : 1;
  const side = Math.sqrt(clean.length / 4);
  const panels = canvases.map(() => new ImageData(side, side));
  for (let at = 0; at < clean.length; at += 4) {
    const noise = [0, 1, 2].map((channel) => tile[at + channel] - clean[at + channel]);
    const y = 0.299 * noise[0] + 0.587 * noise[1] + 0.114 * noise[2];
    const colour = noise.map((value) => scale * (value - y));
    panels[0].data.set([...colour.map((value, channel) => clean[at + channel] + y + value), 255], at);
    [y, colour[2] / 1.772, colour[0] / 1.402].forEach((value, plane) => {
      panels[plane + 1].data.fill(128 + GAIN * value, at, at + 3)[at + 3] = 255;
    });
  }
  canvases.forEach((canvas, index) => Object.assign(canvas, { width: side, height: side }).getContext("2d").putImageData(panels[index], 0, 0));
}

const alpha = () => Math.min(1, Math.max(0, number(fields.alpha)));

function showResult() {
  const rows = document.querySelectorAll(".preview");
  rows.forEach(drawPreview);
  if (rows.length) {
    const approximate = alpha() !== Number(rows[0].dataset.alpha);
    document.getElementById("result").classList.toggle("approximate", approximate);
    document.getElementById("approximate").hidden = !approximate;
    document.getElementById("shown-alpha").textContent = alpha();
  }
  const play = document.getElementById("play");
  if (play?.dataset.grid) showGrid(play);
}

async function showGrid(play) {
  const [grid, result] = [play.querySelector("captcha-grid"), JSON.parse(play.dataset.grid)];
  delete play.dataset.grid;
  await grid.show({ ...result, language: "en" });
  const started = performance.now();
  grid.addEventListener("answer", () => {
    const seconds = ((performance.now() - started) / 1000).toFixed(1);
    const right = grid.selected.join() === result.answer.join();
    const places = result.answer.map((place) => place + 1);
    grid.status = right ? `Right, in ${seconds} s.` : `Not right. The answer is ${places.join(", ")}.`;
  });
}

function showMask() {
  for (const group of form.querySelectorAll("[data-for]")) {
    group.hidden = group.dataset.for !== fields.pictures.value && !group.querySelector("[aria-invalid]");
  }
  const [mask, sensitivity] = [number(fields.mask), number(fields.sensitivity)];
  const centred = fields.centre.value === "middle" ? "centred" : "activation";
  fields["mask-kind"].value = mask && sensitivity ? "mixed" : mask ? centred : sensitivity ? "sensitivity" : "none";
}

form.addEventListener("submit", async (event) => {
  if (event.submitter.value === "save") return;
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await fetch(form.getAttribute("action"), { method: "POST", body }).catch(() => null);
  const job = response?.ok && new URL(response.url).searchParams.get("job");
  // Sent again in the ordinary way, the form comes back with its refusal.
  if (!job) return HTMLFormElement.prototype.submit.call(form);
  const newer = await parse(response);
  history.replaceState(null, "", response.url);
  for (const name of ["job", "turn"]) fields[name].value = newer.forms.settings.elements[name].value;
  for (const refusal of form.querySelectorAll(".error")) refusal.textContent = "";
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  update(newer);
  // On a phone the result lies below the form.
  document.getElementById("job").scrollIntoView({ block: "nearest" });
});

form.addEventListener("input", ({ target }) => {
  if (target === slider) fields.alpha.value = slider.value;
  if (target === fields.alpha) slider.value = alpha();
  if (target === slider || target === fields.alpha) showResult();
});

form.addEventListener("change", ({ target }) => {
  if (target === fields.attack) location.search = new URLSearchParams({ attack: target.value, pictures: fields.pictures.value });
  if (target === fields["mask-kind"]) {
    for (const [name, value] of Object.entries(MASKS[target.value] ?? {})) fields[name].value = value;
  }
  showMask();
  if (target === slider) form.requestSubmit(form.querySelector("[value=preview]"));
});

// Enter in the name field saves, where elsewhere it previews.
fields.name.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  form.requestSubmit(form.querySelector("[value=save]"));
});

addEventListener("updated", showResult);
slider.value = alpha();
showMask();
showResult();
