// The one grid: a question, nine tiles and Verify. Visitors, studies and the lab all get this element.
const STYLE = `
  * { box-sizing: border-box }
  [hidden], :host([hidden]) { display: none !important }
  :host { display: block }
  section {
    display: grid; grid-template-columns: minmax(0, 1fr); gap: 6px; outline: 0;
    font: 1rem/1.35 system-ui, sans-serif; text-align: start; overflow-wrap: anywhere;
  }
  header, footer { display: flex; gap: 4px; align-items: center }
  #heading { flex: 1; min-height: 3.2rem; margin: 0; padding: 0 8px; align-content: center; font: inherit; outline: 0 }
  strong { display: block; font-size: 1.4rem; line-height: 1.25 }
  #hint { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%) }
  #example { width: 52px; height: 52px }
  button { padding: 0; border: 0; background: none; font: inherit; cursor: pointer; touch-action: manipulation }
  button:focus-visible { outline: 3px solid var(--accent, #1d5bd6); outline-offset: 1px; z-index: 1 }
  #tiles {
    display: grid; grid-template: repeat(3, var(--side, 1fr)) / repeat(3, var(--side, 1fr)); gap: 4px;
    justify-content: center; aspect-ratio: 1; user-select: none;
  }
  #tiles:empty { border-radius: 4px; background: #8883 }
  #tiles button { position: relative; border-radius: 4px; background: #8883 }
  #tiles img { position: absolute; inset: 0; width: 100%; height: 100%; border-radius: 4px; transition: scale 0.1s }
  #tiles[inert] img { opacity: 0.4 }
  #tiles [aria-pressed=true], [aria-pressed=true]::after, #verify {
    color: var(--on-accent, #fff); background: var(--accent, #1d5bd6);
  }
  [aria-pressed=true] img { scale: 0.86 }
  [aria-pressed=true]::after {
    content: "✓" / ""; position: absolute; top: 0; inset-inline-start: 0; width: 26px; border-radius: 4px; line-height: 26px;
  }
  #status { min-height: 1.35em; margin: 0 8px; font-size: 0.875rem }
  #verify {
    flex: none; max-width: 45%; min-height: 44px; margin-inline-start: auto; padding: 0 16px;
    border: 1px solid transparent; border-radius: calc(var(--radius, 8px) * 0.75); font-weight: 600;
  }
  @media (prefers-reduced-motion) { #tiles img { transition: none } }
  @media (max-height: 480px) and (min-width: 480px) {
    section:has(#tiles:not([hidden])) { grid-template: auto 1fr auto / auto minmax(0, 1fr) }
    #tiles { grid-row: 1 / 4; width: calc(3 * var(--side, max(80px, min(33.3vh - 6.5px, 19vw))) + 8px) }
    header, footer { flex-wrap: wrap }
    #heading { flex-basis: 100%; order: 1 }
  }`;
const WORDS = { select: "Select every picture showing", picture: "Picture", verify: "Verify", none: "Select at least one picture." };

function create(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

/**
 * Dispatches "press" for each press of a tile (places 0 to 8) or of Verify (9), and then "answer" if that was Verify
 * with something selected. Each event's detail is { place, event }, where the event is the click or the key press.
 * Children go into the slots "corner", "notes" and "actions".
 */
export class Grid extends HTMLElement {
  words = WORDS;
  #heading = create("h2", { id: "heading", tabIndex: -1 });
  #example = create("img", { id: "example", alt: "", hidden: true });
  #tiles = create("div", { id: "tiles", role: "group" });
  #status = create("p", { id: "status", role: "status" });
  #verify = create("button", { id: "verify", part: "verify", onclick: (event) => this.#press(9, event) });

  constructor() {
    super();
    const slot = (name) => create("slot", { name });
    const header = create("header", {}, this.#heading, this.#example, slot("corner"));
    const notes = create("div", {}, this.#status, slot("notes"));
    const footer = create("footer", {}, slot("actions"), this.#verify);
    // Safari gives a clicked button no focus. The section takes it instead, so the keys still work.
    const section = create("section", { tabIndex: -1 }, header, this.#tiles, notes, footer);
    section.onkeydown = (event) => this.#onKey(event);
    this.#tiles.setAttribute("aria-labelledby", "question");
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(STYLE);
    this.attachShadow({ mode: "open" }).append(section);
    this.shadowRoot.adoptedStyleSheets = [sheet];
  }

  /** Shows a challenge as the API gives it, and resolves once its pictures are decoded. */
  async show({ tiles, category, question, language }) {
    const lang = language ?? "";
    const bold = (text) => create("strong", { id: "category", lang }, create("bdi", {}, text));
    const sentence = question?.split("*").map((part, index) => (index % 2 ? bold(part) : part));
    const asked = create("span", { id: "question" }, ...(sentence ?? [this.words.select, " ", bold(category)]));
    if (question) Object.assign(asked, { lang, dir: "auto" });
    this.#heading.replaceChildren(asked, " ", create("span", { id: "hint" }, this.words.hint ?? ""));
    if (question) this.#example.src = new URL("../static/in_front.svg", import.meta.url);
    this.#example.hidden = !question;
    this.#tiles.replaceChildren(...tiles.map((file, place) => this.#tile(file, place)));
    this.#verify.textContent = this.words.verify;
    this.#tiles.hidden = this.#verify.hidden = this.locked = false;
    this.status = "";
    await Promise.allSettled([...this.shadowRoot.querySelectorAll("img")].map((image) => image.decode()));
  }

  /** Shows a title in place of a challenge. While `waiting`, room is kept for the tiles. */
  clear(title, waiting) {
    this.#heading.replaceChildren(create("b", { id: "question" }, title));
    this.#tiles.replaceChildren();
    this.#tiles.hidden = !waiting;
    this.#example.hidden = this.#verify.hidden = true;
  }

  /** Moves focus to the question, so that a screen reader reads it and the keys work. */
  focus() {
    this.#heading.blur();
    this.#heading.focus({ preventScroll: true });
  }

  get selected() {
    return [...this.#tiles.children].flatMap((tile, place) => (tile.ariaPressed === "true" ? place : []));
  }

  /** A locked grid is dimmed, keeps its selection and takes no presses. */
  set locked(locked) {
    this.#tiles.inert = locked;
  }

  set status(text = "") {
    this.#status.textContent = text;
  }

  #tile(file, place) {
    const src = file.startsWith("data:") ? file : `data:image/${file.startsWith("/9j/") ? "jpeg" : "png"};base64,${file}`;
    const image = create("img", { src, alt: `${this.words.picture} ${place + 1}`, part: "picture", draggable: false });
    return create("button", { ariaPressed: "false", onclick: (event) => this.#press(place, event) }, image);
  }

  #press(place, event) {
    if (this.#tiles.inert || !this.#tiles.firstChild) return;
    const announce = (type) => this.dispatchEvent(new CustomEvent(type, { detail: { place, event } }));
    const tile = this.#tiles.children[place];
    if (tile) tile.ariaPressed = tile.ariaPressed !== "true";
    announce("press");
    if (tile) return;
    if (this.selected.length) announce("answer");
    else this.status = this.words.none;
  }

  // By physical key, since the digits of a French keyboard need Shift.
  #onKey(event) {
    if (event.ctrlKey || event.altKey || event.metaKey) return;
    const tiles = [...this.#tiles.children];
    const digit = /^(Digit|Numpad)([1-9])$/.exec(event.code)?.[2];
    const across = getComputedStyle(this).direction === "rtl" ? -1 : 1;
    const step = { ArrowLeft: -across, ArrowRight: across, ArrowUp: -3, ArrowDown: 3 }[event.code];
    if (digit || (event.key === "Enter" && event.target === this.#heading)) {
      if (!event.repeat) this.#press((digit ?? 10) - 1, event);
    } else if (step && tiles.includes(event.target)) {
      tiles[tiles.indexOf(event.target) + step]?.focus();
    } else {
      return;
    }
    event.preventDefault();
  }
}

customElements.define("captcha-grid", Grid);
