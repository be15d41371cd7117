// Shows one screen at a time, and drops any input that began before the participant had time to see it.
const SCREENS = ["who", "consent", "pause", "trial", "questions", "end"];
const DOUBLE_CLICK_MS = 500;

let opensAt = Infinity;
let pressedAt = null;
let clickedHere = false;
let timer;

export const element = (id) => document.getElementById(id);
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Takes input again from this time on the page's clock. With Infinity, takes none. */
export function acceptInputFrom(time, part) {
  clearTimeout(timer);
  [opensAt, clickedHere] = [time, false];
  part.ariaDisabled = true;
  if (time < Infinity) timer = setTimeout(() => (part.ariaDisabled = null), Math.ceil(time - performance.now()) + 1);
}

/** Waits out the second half of a double click, which would land on whatever has just appeared. */
export function acceptInputSoon(part) {
  acceptInputFrom(performance.now() + DOUBLE_CLICK_MS, part);
}

export function show(id) {
  for (const screen of SCREENS) element(screen).hidden = screen !== id;
  acceptInputSoon(element(id));
  return element(id);
}

function drop(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

const first = { capture: true };
addEventListener("pointerdown", (event) => (pressedAt = event.timeStamp), first);
addEventListener("pointercancel", () => (pressedAt = null), first);

addEventListener("click", (event) => {
  // A slow double click outlasts the wait, but the browser still counts its clicks.
  const tooEarly = (pressedAt ?? event.timeStamp) < opensAt || (event.detail > 1 && !clickedHere);
  pressedAt = null;
  if (!tooEarly) clickedHere = true;
  else if (event.target.closest("#withdraw") === null) drop(event);
}, first);

addEventListener("keydown", (event) => {
  pressedAt = null;
  const answers = /^(Digit|Numpad)/.test(event.code) || /^(\d|Enter| )$/.test(event.key);
  if (!answers || event.ctrlKey || event.metaKey || event.target.closest("textarea, #withdraw")) return;
  if (event.repeat || event.timeStamp < opensAt) drop(event);
}, first);
