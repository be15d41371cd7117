// A participant's way through a study. The server decides what comes next, and the browser keeps each
// message until it has arrived.
import { element, show, sleep } from "./study_screens.js";
import { runTrial } from "./study_trial.js";

const ENDINGS = {
  finished: "Thank you for taking part.",
  "screened out": "The study has ended early, because of the attention checks.",
  withdrawing: "Your withdrawal has not arrived yet.",
  withdrawn: "You have withdrawn. Your responses are deleted.",
  declined: "You have not taken part, and nothing was recorded.",
  crowded: "Several people on your network are taking part now. Please try again when one of them has finished.",
  full: "The study has enough participants at the moment.",
  closed: "The study is not open.",
};
const UNTIL_WITHDRAWN = "Keep this page open until it has. If you must close it, open the study's link again in this browser.";
const WITHOUT_A_SLOT = ["consent", "declined", "full", "crowded", "closed", "withdrawn"];
const RETRY_MS = 1500;

const parameters = new URLSearchParams(location.search);
const parameter = (name) => parameters.get(name)?.trim() ?? "";
const platform = ["PROLIFIC_PID", "STUDY_ID", "SESSION_ID"].map(parameter);
const code = platform[0] ? "" : parameter("participant");
const isAnonymous = !platform[0] && !code && !parameters.has("preview");
const ownEntry = `${location.pathname} ${platform[0]}${code && ` ${code}`}`;
const withdrawalsPrefix = `withdrawal ${location.pathname} `;
const never = new Promise(() => {});

// Where storage is blocked, the study still works, and resumes by its platform's id.
function withStorage(use) {
  try {
    return parameters.has("preview") ? null : use(localStorage);
  } catch {
    return null;
  }
}

const newcomer = () => ({ key: [...crypto.getRandomValues(new Uint8Array(16))].map((n) => n.toString(16).padStart(2, "0")).join("") });
let kept = withStorage((storage) => JSON.parse(storage.getItem(ownEntry))) ?? newcomer();
let isWithdrawing = false;

function remember(changes) {
  Object.assign(kept, changes);
  withStorage((storage) => storage.setItem(ownEntry, JSON.stringify(kept)));
}

const bodyOf = (message) => JSON.stringify({ key: kept.key, platform, code, ...message });
const pressed = (parent) =>
  new Promise((resolve) => (parent.onclick = ({ target }) => target.matches("button") && resolve(target.value)));

// Resolves to the next screen, to "refused", or to nothing if the server was not reached.
async function post(body, options) {
  const request = { method: "POST", body, signal: AbortSignal.timeout(20_000), ...options };
  const response = await fetch(location.href, request).catch(() => null);
  if (response?.ok) return response.json().catch(() => null);
  if (response?.status >= 400 && response.status < 500 && ![408, 429].includes(response.status)) return "refused";
}

async function send(message) {
  if (isWithdrawing) return never;
  remember({ unsent: message });
  for (const body = bodyOf(message); ; await sleep(RETRY_MS)) {
    const screen = isWithdrawing || (await post(body));
    if (isWithdrawing) return never;
    if (screen) remember({ unsent: null });
    element("trouble").textContent = screen ? "" : "The connection is lost. Your answers are kept, and will be sent when it returns.";
    if (screen === "refused") element("trouble").textContent = "This link does not work. Check it, or reload the page.";
    if (screen) return screen === "refused" ? never : screen;
  }
}

// A withdrawal has an entry of its own, so that no later message, other tab or next participant replaces it.
async function deliverWithdrawal(entry, body) {
  for (; ; await sleep(RETRY_MS)) {
    const screen = await post(body, { keepalive: true });
    if (screen?.screen !== "withdrawn") continue;
    withStorage((storage) => storage.removeItem(entry));
    return screen;
  }
}

async function withdraw() {
  const [entry, body] = [withdrawalsPrefix + kept.key, bodyOf({ action: "withdraw" })];
  isWithdrawing = element("withdraw").hidden = true;
  withStorage((storage) => storage.setItem(entry, body));
  remember({ unsent: null, typed: null });
  element("trouble").textContent = "";
  end({ screen: "withdrawing", debrief: UNTIL_WITHDRAWN });
  onbeforeunload = (event) => event.preventDefault();
  const screen = await deliverWithdrawal(entry, body);
  onbeforeunload = null;
  end(screen);
}

async function askConsent() {
  const { task, side } = document.body.dataset;
  // Tiles of a set size are never scaled to fit, since that size is part of the design.
  (onresize = () => {
    const small = innerWidth < (task === "grid" ? 3 : 1) * side + 16;
    element("small").hidden = !small;
    element("consent").querySelector(".primary").disabled = small;
  })();
  return { action: await pressed(show("consent")) };
}

async function pause({ pause: reason, was_right: wasRight }) {
  if (!reason && wasRight === undefined) return;
  element("feedback").textContent = wasRight === undefined ? "" : wasRight ? "That was right." : "That was not right.";
  for (const text of document.querySelectorAll("[data-pause]")) text.hidden = text.dataset.pause !== reason;
  show("pause").querySelector("button").focus();
  await pressed(element("pause"));
}

async function trial(screen) {
  await pause(screen);
  const repeated = kept.shown === screen.position;
  Object.assign(show("trial").querySelector("progress"), { max: screen.of, value: screen.position });
  const measured = await runTrial(screen, () => remember({ shown: screen.position }));
  return { response: { position: screen.position, repeated, ...measured } };
}

function askQuestions() {
  const form = show("questions");
  const fields = [...form.querySelectorAll("textarea")];
  const answers = () => fields.map(({ value }) => value.replaceAll("\0", "").toWellFormed());
  fields.forEach((field, index) => (field.value = kept.typed?.[index] ?? ""));
  form.oninput = () => remember({ typed: answers() });
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve({ answers: answers() });
    };
  });
}

function end({ screen, code: completion, debrief }) {
  const [heading, text] = show("end").children;
  [heading.textContent, text.textContent] = [ENDINGS[screen], debrief ?? ""];
  element("code").hidden = !completion;
  element("code").querySelector("strong").textContent = completion;
  const href = `https://app.prolific.com/submissions/complete?cc=${encodeURIComponent(completion)}`;
  Object.assign(element("code").querySelector("a"), { href, hidden: !platform[0] });
  element("next").hidden = !isAnonymous || !["finished", "screened out", "withdrawn", "declined"].includes(screen);
  if (kept.typed) remember({ typed: null });
  heading.focus();
  return never;
}

// A link with no id or code cannot tell who has opened it, unless it was reloaded in the middle of the study.
async function isSomeoneElse(screen) {
  if (!isAnonymous || ["consent", "closed", "declined", "full", "crowded"].includes(screen)) return false;
  const reloaded = performance.getEntriesByType("navigation")[0]?.type === "reload";
  if (reloaded && (screen === "trial" || screen === "questions")) return false;
  element("withdraw").hidden = true;
  return (await pressed(show("who"))) === "new";
}

async function takePart() {
  element("withdraw").hidden = !kept.hasSlot;
  let screen = await send(kept.unsent ?? {});
  if (await isSomeoneElse(screen.screen)) {
    kept = newcomer();
    screen = await send({});
  }
  for (;;) {
    remember({ hasSlot: !WITHOUT_A_SLOT.includes(screen.screen) });
    element("withdraw").hidden = !kept.hasSlot;
    const ask = { consent: askConsent, trial, questions: askQuestions }[screen.screen] ?? end;
    screen = await send(await ask(screen));
  }
}

element("withdraw").onclick = () => confirm("Delete your responses and leave the study?") && withdraw();
element("next").querySelector("button").onclick = () => {
  withStorage((storage) => storage.removeItem(ownEntry));
  location.reload();
};

const waiting = withStorage(Object.entries)?.filter(([entry]) => entry.startsWith(withdrawalsPrefix)) ?? [];
const isOwn = ([entry]) => entry === withdrawalsPrefix + kept.key;
for (const other of waiting.filter((one) => !isOwn(one))) deliverWithdrawal(...other);
if (waiting.some(isOwn)) withdraw();
else takePart();
