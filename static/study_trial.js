// One timed trial. Every time is on the page's own clock, so the network plays no part in it.
import { Grid } from "./grid.js";
import { acceptInputFrom, acceptInputSoon, element, sleep } from "./study_screens.js";

const BLANK_MS = 500;
const QUICKEST_REACTION_MS = 100;
const ELSEWHERE = -1;
const MOST_CLICKS = 500;
const { task, exposure, side, rating } = document.body.dataset;
const [trial, stage, choices, scale] = ["trial", "stage", "choices", "rating"].map(element);
const grid = task === "grid" ? element("pictures").appendChild(new Grid()) : null;
const frame = () => new Promise(requestAnimationFrame);
if (Number(side)) stage.style.setProperty("--side", `${side}px`);

async function build({ words, question, pictures }) {
  if (grid) return grid.show({ tiles: pictures, category: words[0], question });
  const src = `data:image/${pictures[0].startsWith("/9j/") ? "jpeg" : "png"};base64,${pictures[0]}`;
  const image = Object.assign(new Image(), { src, alt: "The picture", draggable: false });
  const button = (word, place) => Object.assign(document.createElement("button"), { textContent: `${place + 1}. ${word}` });
  element("pictures").replaceChildren(image);
  choices.replaceChildren(...words.map(button));
  await image.decode();
}

// By physical key, since the digits of a French keyboard need Shift. An on-screen keyboard gives no code.
function digitOf(event) {
  if (event.ctrlKey || event.altKey || event.metaKey) return NaN;
  return Number(/^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1] ?? event.key);
}

// Resolves to the place of the button that is chosen, by a click or by its number key, and to that event.
async function choose(buttons, onPress = () => {}) {
  const [stop, { promise, resolve }] = [new AbortController(), Promise.withResolvers()];
  function heard(place, event) {
    onPress(place, event);
    if (place !== ELSEWHERE) resolve({ selected: [place], event });
  }
  addEventListener("click", (event) => heard(buttons.indexOf(event.target), event), { signal: stop.signal });
  addEventListener("keydown", (event) => buttons[digitOf(event) - 1] && heard(digitOf(event) - 1, event), { signal: stop.signal });
  return promise.finally(() => stop.abort());
}

// Resolves to the tiles that are selected when Verify is pressed, and to that event.
async function solve(onPress) {
  const [stop, { promise, resolve }] = [new AbortController(), Promise.withResolvers()];
  let pressed;
  grid.addEventListener("press", ({ detail }) => onPress(detail.place, (pressed = detail.event)), { signal: stop.signal });
  grid.addEventListener("answer", ({ detail }) => resolve({ selected: grid.selected, event: detail.event }), { signal: stop.signal });
  addEventListener("click", (event) => event !== pressed && onPress(ELSEWHERE, event), { signal: stop.signal });
  return promise.finally(() => stop.abort());
}

async function askRating() {
  stage.classList.add("rating");
  if (grid) grid.inert = true;
  acceptInputSoon(trial);
  scale.focus();
  const { selected } = await choose([...scale.elements]);
  if (grid) grid.inert = false;
  return selected[0] + 1;
}

export async function runTrial(screen, onShown) {
  stage.className = "waiting";
  acceptInputFrom(Infinity, trial);
  await Promise.all([build(screen), sleep(BLANK_MS)]);
  onShown();

  // A change made in one frame's callback is on the screen when the next frame begins.
  await frame();
  stage.className = "";
  const onset = await frame();
  let [hidden, offset, over] = [document.hidden, null, false];
  document.onvisibilitychange = () => (hidden = true);
  if (!trial.hidden) acceptInputFrom(onset + QUICKEST_REACTION_MS, trial);
  (grid ?? element("prompt")).focus({ preventScroll: true });

  (async () => {
    for (let last = onset; Number(exposure) && !over; ) {
      const now = await frame();
      if (now + 1.5 * (now - last) - onset >= exposure && !over) {
        stage.className = "vanished";
        return (offset = await frame());
      }
      last = now;
    }
  })();

  const clicks = [];
  function record(place, event) {
    if (clicks.length < MOST_CLICKS) clicks.push([Math.round(10 * (event.timeStamp - onset)) / 10, place]);
  }
  const { selected, event } = await (grid ? solve(record) : choose([...choices.children], record));
  over = true;
  const measured = {
    selected,
    clicks,
    hidden,
    time_ms: event.timeStamp - onset,
    exposure_ms: Math.min(event.timeStamp, offset ?? Infinity) - onset,
    input: ["mouse", "touch", "pen"].find((kind) => kind === event.pointerType) ?? "keyboard",
    viewport_width: innerWidth,
    viewport_height: innerHeight,
    pixel_ratio: devicePixelRatio,
  };
  if (Number(rating)) measured.rating = await askRating();
  stage.className = "waiting";
  return measured;
}
