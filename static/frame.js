// The frame. It runs on our origin, shows the grid, and gives the token to the origin that it was asked for.
import { Grid } from "./grid.js";

const { asking, language, wish, scheme, look, quiet, declineFree, retryAfter, refreshTimeout } = JSON.parse(
  decodeURIComponent(location.hash.slice(1)),
);
const element = (id) => document.getElementById(id);
const tell = (message) => parent.postMessage(message, "*");
// The browser delivers this only if the host page really has the origin that it claimed.
const deliver = (pass) => parent.postMessage(pass, asking.origin);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
// With the same key, a request that is sent again gets the same reply.
const retryKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
tell({});

// What each state shows. "tiles" keeps the current grid on the screen, if there is one.
const STATES = {
  loading: "tiles another no-pictures",
  choosing: "tiles another no-pictures",
  checking: "tiles another no-pictures",
  offline: "tiles retry",
  busy: "tiles contact retry",
  preparing: "contact retry",
  empty: "contact retry",
  expired: "no-pictures retry",
  proving: "progress pictures",
  spent: "contact pictures",
  broken: "contact",
};
// Errors after which the very same request is sent again.
const PASSING = {
  "network-error": "offline",
  "server-busy": "busy",
  "database-unavailable": "busy",
  "internal-error": "busy",
  "too-soon": "busy",
};
// Errors that waiting does not mend.
const FINAL = {
  "pool-empty": "empty",
  "quota-spent": "spent",
  "no-proof-route": "spent",
  "invalid-sitekey": "broken",
  "hostname-not-allowed": "broken",
  "bad-request": "broken",
};
// Refusals that new work mends, with no word to the visitor.
const STALE = ["more-work", "expired-challenge", "already-answered"];

const languageFile = (code) => import(`../static/languages/${code}.js`);
const { default: words } = await languageFile(/^[a-z]+$/.test(language) && language)
  .catch(() => languageFile("en"))
  .catch(() => new Promise(() => tell({ unreachable: true })));

/** @type {Grid} */
const grid = element("grid");
const site = {};
let state, challenge, history, prepaid, timer, step;

function enter(next, status = words[next]) {
  state = document.body.dataset.state = next;
  const shown = STATES[next].split(" ").map((id) => (id === "no-pictures" && !site.proof_route ? "contact" : id));
  for (const id of "another no-pictures progress contact pictures retry".split(" ")) element(id).hidden = !shown.includes(id);
  element("contact").hidden ||= !site.contact;
  element("contact").href = site.contact;
  if (!shown.includes("tiles")) challenge = null;
  if (!challenge) grid.clear(words.title, next === "loading");
  grid.locked = next !== "choosing";
  grid.status = status;
  if (next !== "loading") tell({ show: true });
  if (!document.activeElement.matches("#grid > :not([hidden])")) grid.focus();
}

/** Resolves when it is time to try again: on a click, when the network returns, or after a pause. */
function nextTry(seconds, automatic = true) {
  return new Promise((resolve) => {
    element("retry").onclick = resolve;
    window.ononline = automatic && retryAfter ? resolve : null;
    clearTimeout(timer);
    if (window.ononline) timer = setTimeout(resolve, seconds * 1000 || retryAfter);
  });
}

/** Repeats an attempt through trouble that will pass, so that no selection or finished work is lost. */
async function patiently(attempt, signal) {
  for (const before = state; ; enter(before)) {
    try {
      const outcome = await attempt();
      signal.throwIfAborted();
      return outcome;
    } catch (refusal) {
      signal.throwIfAborted();
      const trouble = refusal.preparing ? "preparing" : PASSING[refusal.error];
      if (!trouble) throw refusal;
      enter(trouble, `${words[trouble]} ${before === "loading" ? "" : words.kept}`);
      tell({ error: refusal.error });
      await nextTry(refusal.seconds);
      signal.throwIfAborted();
    }
  }
}

async function post(path, fields) {
  const request = { method: "POST", body: JSON.stringify({ ...asking, ...fields }), signal: AbortSignal.timeout(20_000) };
  let response, reply;
  try {
    response = await fetch(path, request);
    reply = await response.json();
  } catch {
    throw { error: response && !response.ok ? "server-busy" : "network-error" };
  }
  if ("proof_route" in reply) Object.assign(site, { contact: reply.contact, proof_route: reply.proof_route });
  if (reply.error) throw { ...reply, seconds: Number(response.headers.get("Retry-After")) };
  return reply;
}

const send = (path, fields, signal) => patiently(() => post(path, fields), signal);

function solve(task, signal, onProgress) {
  const worker = new Worker("work.js", { type: "module" });
  return new Promise((resolve, reject) => {
    signal?.addEventListener("abort", reject);
    worker.onerror = () => reject({ error: "network-error" });
    worker.onmessage = ({ data: { solution } }) => {
      if (!solution) return worker.onerror();
      onProgress?.(solution.length / task.count);
      if (solution.length === task.count) resolve({ puzzle: task.id, solution });
    };
    worker.postMessage(task);
  }).finally(() => worker.terminate());
}

/** Sends a request that costs a proof of work. */
async function buy(path, fields, signal) {
  for (let tries = 1; ; tries++) {
    const saved = await prepaid;
    signal.throwIfAborted();
    prepaid = null;
    const offer = saved ? null : await send("puzzle", { decline_free: true }, signal);
    const work = saved ?? (await patiently(() => solve(offer.task, signal), signal));
    try {
      return await send(path, { ...work, ...fields, history }, signal);
    } catch (refusal) {
      if (tries === 4 || !STALE.includes(refusal.error)) throw refusal;
      if (refusal.error !== "more-work" && !saved) history = undefined;
    }
  }
}

/** Runs one step of the visitor's, and ends the step before. After a failure, the visitor can start `again`. */
async function begin(action, again = action) {
  step?.abort();
  const { signal } = (step = new AbortController());
  clearTimeout(timer);
  try {
    await action(signal);
  } catch ({ error = "challenge-error", detail }) {
    if (signal.aborted) return;
    challenge = null;
    enter(FINAL[error] ?? "busy");
    tell({ error, detail, final: /empty|broken/.test(state) });
    await nextTry(0, state === "busy");
    if (!signal.aborted) begin(again);
  }
}

/** Takes a free pass if the server offers one, and otherwise goes on to the grid. */
async function start(signal) {
  enter("loading");
  const offer = await send("puzzle", { decline_free: declineFree }, signal);
  if (offer.token) return deliver(offer); // A test key.
  if (asking.protocol === "recaptcha-v3" && offer.puzzle === "always") {
    // A button can fall back on v2, and open the grid.
    if (!quiet) {
      Object.assign(asking, { protocol: "recaptcha", action: "" });
      return start(signal);
    }
    console.error("captcha-server: reCAPTCHA v3 needs `captcha-server site set SITEKEY --puzzle auto`.");
  }
  if (offer.free) {
    const work = await patiently(() => solve(offer.task, signal), signal);
    try {
      return deliver(await send("free-pass", { ...work, retry_key: retryKey() }, signal));
    } catch (refusal) {
      if (STALE.includes(refusal.error)) return start(signal);
      if (refusal.error !== "grid-required") throw refusal;
      prepaid = work;
    }
  }
  if (quiet) return tell({ needsVisitor: true });
  prepaid ??= solve(offer.task).catch(() => {});
  setTimeout(tell, 400, { show: true });
  await load(signal);
}

async function load(signal, status) {
  enter("loading", status);
  challenge = await buy("challenge", { languages: [wish, wish.split("-")[0], language] }, signal);
  history = undefined;
  prepaid = solve(challenge.next).catch(() => {});
  const verify = challenge.step < challenge.steps ? words.next : words.verify;
  grid.words = { ...words, verify, hint: site.proof_route ? words.hint : "" };
  grid.show(challenge);
  enter("choosing", status);
  grid.focus();
  timer = setTimeout(begin, challenge.expires_in * 1000, expire);
}

// A new grid waits for a click: an unanswered one counts as a failure.
async function expire(signal) {
  enter("expired", words.timeout);
  tell({ timeout: true, close: refreshTimeout === "never" });
  await nextTry(0, false);
  if (!signal.aborted) begin(load);
}

async function answer(signal) {
  const fields = { challenge: challenge.id, selected: grid.selected, retry_key: retryKey() };
  enter("checking");
  const reply = await send("answer", fields, signal).catch((refusal) => {
    if (!STALE.includes(refusal.error)) throw refusal;
  });
  if (!reply) return expire(signal);
  if (reply.token) return deliver(reply);
  history = reply.history;
  await load(signal, reply.unfinished ? words.oneMore : words.wrong);
}

async function prove(signal) {
  element("progress").removeAttribute("value");
  enter("proving");
  const task = await buy("proof", {}, signal);
  const showProgress = (share) => (element("progress").value = share * 0.95);
  const [work] = await Promise.all([patiently(() => solve(task, signal, showProgress), signal), sleep(task.wait * 1000)]);
  signal.throwIfAborted();
  deliver(await send("proof-answer", { ...work, retry_key: retryKey() }, signal));
}

Object.assign(document.documentElement, { lang: words.language, dir: words.direction ?? "ltr" });
document.title = element("progress").ariaLabel = words.title;
for (const [name, value] of look) document.documentElement.style.setProperty(`--${name}`, value);
// Not on the root, where a scheme unlike the host page's would make the frame opaque.
document.querySelector("main").style.colorScheme = scheme;
grid.shadowRoot.getElementById("heading").ariaLevel = 1;
for (const id of ["no-pictures", "pictures", "retry", "contact"]) element(id).textContent = words[id];
for (const id of ["close", "another"]) element(id).title = element(id).ariaLabel = words[id];

element("close").onclick = () => tell({ close: true });
element("another").onclick = () => state === "choosing" && begin(load);
element("no-pictures").onclick = () => begin(prove);
element("pictures").onclick = () => begin(load);
grid.addEventListener("answer", () => begin(answer, load));
addEventListener("keydown", ({ key }) => key === "Escape" && tell({ close: true }));
addEventListener("message", ({ data }) => data === "shown" && grid.focus());
begin(start);
