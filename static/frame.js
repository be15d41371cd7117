// The frame. It runs on our origin, shows the grid, and gives the token to the origin it was asked for.
const { asking, language, wish, scheme, look, retryAfter, refreshTimeout } = JSON.parse(
  decodeURIComponent(location.hash.slice(1)),
);
const element = (id) => document.getElementById(id);
const tell = (message) => parent.postMessage(message, "*");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
tell({});

// What each state shows.
const GRID = "tiles another no-pictures verify";
const STATES = {
  loading: GRID,
  choosing: GRID,
  checking: GRID,
  expired: "no-pictures retry",
  offline: "retry",
  busy: "contact retry",
  proving: "progress pictures",
  spent: "contact pictures",
  broken: "contact",
};
const STATE_AFTER = {
  "network-error": "offline",
  "quota-spent": "spent",
  "invalid-sitekey": "broken",
  "hostname-not-allowed": "broken",
  "bad-request": "broken",
};
// Refusals that new work mends, with no word to the visitor.
const STALE = ["more-work", "expired-challenge", "already-answered"];

const languageFile = (code) => import(`./languages/${code}.js`);
const words = (await languageFile(/^[a-z]+$/.test(language) && language).catch(() => languageFile("en"))).default;

let state, challenge, history, prepaid, contact, timer, lastAction;
let turn = 0;

function enter(next, status = "") {
  state = document.body.dataset.state = next;
  const shown = STATES[next].split(" ");
  const hasGrid = shown.includes("tiles") && element("tiles").firstChild;
  for (const id of `${GRID} progress contact pictures retry`.split(" ")) element(id).hidden = !shown.includes(id);
  element("contact").hidden ||= !contact;
  element("tiles").inert = next !== "choosing";
  if (!hasGrid) for (const id of ["tiles", "category"]) element(id).replaceChildren();
  element("question").textContent = hasGrid ? words.select : words.title;
  element("hint").textContent = hasGrid ? words.hint : "";
  element("status").textContent = status;
  if (next !== "loading") tell({ show: true });
  if (!document.activeElement.matches("button:not([hidden], [inert] *)")) element("heading").focus();
}

async function post(path, fields) {
  const body = JSON.stringify({ ...asking, ...fields });
  const response = await fetch(path, { method: "POST", body, signal: AbortSignal.timeout(20_000) }).catch(() => {
    throw { error: "network-error" };
  });
  const reply = await response.json().catch(() => ({ error: "server-busy" }));
  if (reply.error) throw { ...reply, seconds: Number(response.headers.get("Retry-After")) };
  return reply;
}

function solve(task, onProgress) {
  const worker = new Worker(new URL("work.js", import.meta.url), { type: "module" });
  return new Promise((resolve, reject) => {
    worker.onerror = () => reject({ error: "network-error" });
    worker.onmessage = ({ data: { solution } }) => {
      if (!solution || onProgress?.(solution.length / task.count) === false) worker.onerror();
      else if (solution.length === task.count) resolve({ puzzle: task.id, solution });
    };
    worker.postMessage(task);
  }).finally(() => worker.terminate());
}

// Sends a request that costs a proof of work. With a test key the server hands over a token instead.
async function buy(path, fields) {
  for (let tries = 1; ; tries++) {
    const saved = prepaid;
    prepaid = null;
    let work = await saved;
    if (!work) {
      const offer = await post("puzzle");
      if (offer.token) return offer;
      element("contact").href = contact = offer.contact;
      work = await solve(offer.task);
    }
    try {
      return await post(path, { ...work, ...fields, history });
    } catch (refusal) {
      if (tries === 4 || !STALE.includes(refusal.error)) throw refusal;
      if (refusal.error !== "more-work" && !saved) history = undefined;
    }
  }
}

// Runs one step of the visitor's. `current` throws once a later step has begun.
async function begin(action, again = action) {
  const mine = ++turn;
  const current = (value) => {
    if (mine !== turn) throw {};
    return value;
  };
  clearTimeout(timer);
  lastAction = again;
  try {
    await action(current);
  } catch ({ error = "unexpected", seconds }) {
    if (mine !== turn) return;
    const next = STATE_AFTER[error] ?? "busy";
    enter(next, words[next]);
    if (retryAfter && STATES[next].includes("retry")) timer = setTimeout(begin, seconds * 1000 || retryAfter, again);
    tell({ error });
  }
}

// The browser delivers this only if the host page really has the origin that it claimed.
const deliver = (pass) => parent.postMessage(pass, asking.origin);

function tileButton(jpeg, place) {
  const button = document.createElement("button");
  const alt = `${words.picture} ${place + 1}`;
  button.append(Object.assign(new Image(), { src: `data:image/jpeg;base64,${jpeg}`, alt, draggable: false }));
  button.setAttribute("aria-pressed", false);
  button.onclick = () => button.setAttribute("aria-pressed", !isSelected(button));
  return button;
}

const isSelected = (button) => button.getAttribute("aria-pressed") === "true";

async function load(current, status = "") {
  enter("loading", status || words.loading);
  const grid = current(await buy("challenge", { languages: [wish, wish.split("-")[0], language] }));
  if (grid.token) return deliver(grid);
  [challenge, history] = [grid, undefined];
  prepaid = solve(grid.next).catch(() => {});
  Object.assign(element("category"), { textContent: grid.category, lang: grid.language ?? "" });
  element("tiles").replaceChildren(...grid.tiles.map(tileButton));
  element("verify").textContent = grid.step < grid.steps ? words.next : words.verify;
  enter("choosing", status);
  element("heading").blur(); // So that a screen reader reads the new question.
  element("heading").focus();
  timer = setTimeout(expire, grid.expires_in * 1000);
}

// A new grid waits for a click: an unanswered one counts as a failure.
function expire() {
  turn++;
  enter("expired", words.timeout);
  tell({ timeout: true, close: refreshTimeout === "never" });
}

async function answer(current, selected) {
  enter("checking");
  try {
    const reply = current(await post("answer", { challenge: challenge.id, selected }));
    if (reply.token) return deliver(reply);
    history = reply.history;
    await load(current, reply.unfinished ? words.oneMore : words.wrong);
  } catch (refusal) {
    if (refusal.error !== "expired-challenge") throw refusal;
    current();
    expire();
  }
}

async function prove(current) {
  const mine = turn;
  element("progress").removeAttribute("value");
  enter("proving", words.proving);
  const task = current(await buy("proof"));
  const showProgress = (share) => mine === turn && (element("progress").value = share * 0.95) > 0;
  const [work] = current(await Promise.all([solve(task, showProgress), sleep(task.wait * 1000)]));
  deliver(current(await post("proof-answer", work)));
}

Object.assign(document.documentElement, { lang: words.language, dir: words.direction ?? "ltr" });
document.title = words.title;
for (const [name, value] of look) document.documentElement.style.setProperty(`--${name}`, value);
// Not on the root, where a scheme unlike the host page's would make the frame opaque.
document.querySelector("main").style.colorScheme = scheme;
for (const id of ["no-pictures", "pictures", "verify", "retry", "contact"]) element(id).textContent = words[id];
for (const id of ["close", "another"]) element(id).title = element(id).ariaLabel = words[id];

element("close").onclick = () => tell({ close: true });
element("another").onclick = () => state === "choosing" && begin(load);
element("no-pictures").onclick = () => begin(prove);
element("pictures").onclick = () => begin(load);
element("retry").onclick = () => begin(lastAction);
element("verify").onclick = () => {
  if (state !== "choosing") return;
  const selected = [...element("tiles").children].flatMap((tile, place) => (isSelected(tile) ? place : []));
  if (selected.length) begin((current) => answer(current, selected), load);
  else enter(state, words.none);
};
addEventListener("keydown", ({ key }) => key === "Escape" && tell({ close: true }));
addEventListener("message", ({ source }) => source === parent && element("heading").focus());
setTimeout(tell, 500, { show: true });
begin(load);
