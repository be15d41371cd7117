// The frame. It runs on our origin, shows the grid, and gives the token to the origin it was asked for.
const { sitekey, origin } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const element = (id) => document.getElementById(id);

const MESSAGES = {
  "invalid-sitekey": "This site's key is not valid. Please tell its owner.",
  "hostname-not-allowed": "This site's key is not for this address. Please tell its owner.",
  "bad-request": "This check works only on a page with a web address.",
  "pool-empty": "No pictures are ready yet. Please try again shortly.",
  "network-error": "The server cannot be reached. Please try again.",
};

let state = "idle"; // idle → loading → choosing → checking → passed, or back to loading or idle
let challenge;

function enter(next, status = "") {
  state = document.body.dataset.state = next;
  element("status").textContent = status;
  element("start").setAttribute("aria-checked", next === "passed");
  if (next === "choosing") element("challenge").hidden = false;
  if (next === "idle" || next === "passed") {
    element("challenge").hidden = true;
    if (document.hasFocus()) element("start").focus();
  }
}

const tell = (message) => parent.postMessage(message, "*");

async function post(path, fields) {
  try {
    const body = JSON.stringify({ sitekey, origin, ...fields });
    return await (await fetch(path, { method: "POST", body, signal: AbortSignal.timeout(20_000) })).json();
  } catch {
    return { error: "network-error" };
  }
}

function fail(error) {
  enter("idle", MESSAGES[error] ?? "Something went wrong. Please try again.");
  tell({ error });
}

function tileButton(jpeg, place) {
  const button = Object.assign(document.createElement("button"), { type: "button" });
  const source = `data:image/jpeg;base64,${jpeg}`;
  button.append(Object.assign(new Image(), { src: source, alt: `Picture ${place + 1}`, draggable: false }));
  button.setAttribute("aria-pressed", false);
  button.onclick = () => button.setAttribute("aria-pressed", !isSelected(button));
  return button;
}

const isSelected = (button) => button.getAttribute("aria-pressed") === "true";

async function load(status) {
  enter("loading");
  challenge = await post("challenge");
  if (challenge.error) return fail(challenge.error);
  element("category").textContent = challenge.category;
  element("tiles").replaceChildren(...challenge.tiles.map(tileButton));
  enter("choosing", status);
  element("tiles").firstChild.focus({ preventScroll: true });
}

async function verify() {
  const selected = [...element("tiles").children].flatMap((tile, place) => (isSelected(tile) ? place : []));
  if (!selected.length) return enter("choosing", "Select at least one picture.");
  enter("checking");
  const reply = await post("answer", { challenge: challenge.id, selected });
  if (reply.token) {
    enter("passed");
    // The browser delivers this only if the host page really has the origin that it claimed.
    parent.postMessage(reply, origin);
  } else if (reply.error === "expired-challenge") await load("Those pictures expired. Please try these.");
  else if (reply.error) fail(reply.error);
  else await load("That was not right. Please try these.");
}

element("start").onclick = () => state === "idle" && load();
element("another").onclick = () => state === "choosing" && load();
element("challenge").onsubmit = (event) => {
  event.preventDefault();
  if (state === "choosing") verify();
};
new ResizeObserver(() => tell({ height: Math.ceil(document.body.getBoundingClientRect().height) })).observe(
  document.body,
);
