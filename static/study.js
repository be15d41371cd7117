// A participant's sitting. The server decides what comes next; an answer is kept here until it has arrived.
import { runTrial } from "./study_trial.js";

const ENDINGS = {
  finished: "Thank you for taking part.",
  "screened out": "The study has ended early, because of the attention checks.",
  withdrawn: "You have withdrawn. Your responses are deleted.",
  abandoned: "You were away for a long time, and your place went to someone else.",
  declined: "You have not taken part, and nothing was recorded.",
  crowded: "Several people on your network are taking part now. Please try again when one of them has finished.",
  full: "The study has no free place at the moment.",
  closed: "The study is not open.",
};
const element = (id) => document.getElementById(id);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const parameters = new URLSearchParams(location.search);
const platform = ["PROLIFIC_PID", "STUDY_ID", "SESSION_ID"].map((name) => parameters.get(name)?.trim() ?? "");
const slot = `${location.pathname} ${platform[0]}`;
let kept = { key: [...crypto.getRandomValues(new Uint8Array(16))].map((n) => n.toString(16).padStart(2, "0")).join("") };

// Where storage is blocked, a sitting still works, and resumes by its platform's id.
function remember(changes) {
  Object.assign(kept, changes);
  try {
    if (!parameters.has("preview")) localStorage.setItem(slot, JSON.stringify(kept));
  } catch {}
}

try {
  if (!parameters.has("preview")) kept = JSON.parse(localStorage.getItem(slot)) ?? kept;
} catch {}

function show(id) {
  for (const screen of ["consent", "pause", "trial", "questions", "end"]) element(screen).hidden = screen !== id;
  return element(id);
}

const pressed = (parent) =>
  new Promise((resolve) => (parent.onclick = ({ target }) => target.matches("button") && resolve(target.value)));

async function send(message) {
  remember({ unsent: message });
  const body = JSON.stringify({ key: kept.key, platform, ...message });
  for (;;) {
    const response = await fetch(location.href, { method: "POST", body, signal: AbortSignal.timeout(20_000) }).catch(() => null);
    const screen = response?.ok && (await response.json().catch(() => null));
    const refused = response?.status >= 400 && response.status < 500 && response.status !== 429;
    if (screen || refused) {
      if (kept.unsent === message) remember({ unsent: null });
      element("trouble").textContent = refused ? "This link does not work. Check it, or reload the page." : "";
      return screen || new Promise(() => {});
    }
    element("trouble").textContent = "The connection is lost. Your answers are kept, and will be sent when it returns.";
    await sleep(1500);
  }
}

async function askConsent() {
  const columns = document.body.dataset.task === "grid" ? 3 : 1;
  // Tiles are never scaled to fit, since their size is part of the design.
  (onresize = () => {
    const small = innerWidth < columns * document.body.dataset.side + 20;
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
  const response = { position: screen.position, repeated };
  const measured = await runTrial(screen, () => remember({ shown: screen.position }));
  return { response: { ...response, ...measured } };
}

function askQuestions() {
  return new Promise((resolve) => {
    show("questions").onsubmit = (event) => {
      event.preventDefault();
      resolve({ answers: [...event.target.querySelectorAll("textarea")].map(({ value }) => value) });
    };
  });
}

function end({ screen, code, debrief }) {
  const [heading, text] = show("end").children;
  [heading.textContent, text.textContent] = [ENDINGS[screen], debrief ?? ""];
  element("code").hidden = !code;
  element("code").querySelector("strong").textContent = code;
  const href = `https://app.prolific.com/submissions/complete?cc=${encodeURIComponent(code)}`;
  Object.assign(element("code").querySelector("a"), { href, hidden: !platform[0] });
  heading.focus();
  return new Promise(() => {});
}

const withdrawal = new Promise((resolve) => {
  element("withdraw").onclick = () => confirm("Delete your responses and leave the study?") && resolve({ action: "withdraw" });
});

for (let message = kept.unsent ?? {}; ; ) {
  const screen = await send(message);
  const outside = ["consent", "declined", "full", "crowded", "closed", "withdrawn"].includes(screen.screen);
  element("withdraw").hidden = outside;
  const next = ({ consent: askConsent, trial, questions: askQuestions }[screen.screen] ?? end)(screen);
  message = await (outside ? next : Promise.race([next, withdrawal]));
}
