// One timed trial. Every time is on the page's own clock, so the network plays no part in it.
const BLANK_MS = 500;
const VERIFY = 9;
const MOST_CLICKS = 500;
const { task, exposure, side, rating } = document.body.dataset;
const [stage, pictures, choices, scale] = ["stage", "pictures", "choices", "rating"].map((id) => document.getElementById(id));
const frame = () => new Promise(requestAnimationFrame);
stage.style.setProperty("--side", `${side}px`);

function button(place, ...content) {
  const made = document.createElement("button");
  made.dataset.place = place;
  made.append(...content);
  return made;
}

async function build({ words, pictures: files }) {
  const images = files.map((file, place) => {
    const src = `data:image/${file.startsWith("/9j/") ? "jpeg" : "png"};base64,${file}`;
    return Object.assign(new Image(), { src, alt: `Picture ${place + 1}`, draggable: false });
  });
  if (task === "grid") {
    document.getElementById("category").textContent = words[0];
    pictures.replaceChildren(...images.map((image, place) => Object.assign(button(place, image), { ariaPressed: false })));
    choices.replaceChildren(Object.assign(button(VERIFY, "Verify"), { className: "primary" }));
  } else {
    pictures.replaceChildren(...images);
    choices.replaceChildren(...words.map((word, place) => button(place, `${place + 1}. ${word}`)));
  }
  await Promise.all(images.map((image) => image.decode()));
}

// Calls `act` with a button, or with null for a click elsewhere, until it returns something.
function listen(group, act) {
  const stop = new AbortController();
  return new Promise((resolve) => {
    function heard(event, target) {
      const outcome = act(event, target);
      if (outcome !== undefined) resolve(outcome);
    }
    addEventListener("click", (event) => heard(event, event.target.closest("#stage button")), { signal: stop.signal });
    const onKey = (event) => !event.repeat && group?.[event.key - 1] && heard(event, group[event.key - 1]);
    addEventListener("keydown", onKey, { signal: stop.signal });
  }).finally(() => stop.abort());
}

export async function runTrial(screen, onShown) {
  stage.className = "waiting";
  [choices.hidden, scale.hidden] = [false, true];
  await Promise.all([build(screen), new Promise((resolve) => setTimeout(resolve, BLANK_MS))]);
  onShown();

  // A change made in one frame's callback is on the screen when the next frame begins.
  await frame();
  stage.className = "";
  const onset = await frame();
  let [hidden, offset, over] = [document.hidden, null, false];
  document.onvisibilitychange = () => (hidden = true);
  document.getElementById("prompt").focus({ preventScroll: true });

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
  const isSelected = (tile) => tile.ariaPressed === "true";
  const answer = await listen(task === "naming" && choices.children, (event, target) => {
    const [time, place] = [event.timeStamp - onset, Number(target?.dataset.place ?? -1)];
    if (time < 0) return;
    if (clicks.length < MOST_CLICKS) clicks.push([Math.round(10 * time) / 10, place]);
    if (task === "grid" && place >= 0 && place < VERIFY) target.ariaPressed = !isSelected(target);
    const chosen = task === "grid" ? [...pictures.children].flatMap((tile, at) => (isSelected(tile) ? at : [])) : [place];
    if (task === "grid" ? place === VERIFY && chosen.length : place >= 0) {
      return { selected: chosen, time_ms: time, input: ["mouse", "touch", "pen"].find((kind) => kind === event.pointerType) ?? "keyboard" };
    }
  });
  over = true;
  const measured = { ...answer, clicks, hidden, exposure_ms: Math.min(answer.time_ms, (offset ?? Infinity) - onset) };

  if (Number(rating)) {
    [choices.hidden, scale.hidden] = [true, false];
    measured.rating = await listen(scale.elements, (_, target) => (scale.contains(target) ? Number(target.value) : undefined));
  }
  stage.className = "waiting";
  return { ...measured, viewport_width: innerWidth, viewport_height: innerHeight, pixel_ratio: devicePixelRatio };
}
