// What we put into the host page, and how it looks.
import { isTurnstile, names } from "./protocol.js";

export const THEME = {
  surface: "light-dark(#fff, #1b2029)",
  text: "light-dark(#1c2330, #eef1f6)",
  muted: "light-dark(#545e6e, #aab3c2)",
  line: "light-dark(#c9cfd9, #465063)",
  accent: "light-dark(#1d5bd6, #8ab4ff)",
  "on-accent": "light-dark(#fff, #10141b)",
  radius: "8px",
};
const themed = (name) => `var(--captcha-${name}, ${THEME[name]})`;
// Important rules in a shadow root outrank the page's own. A frame is transparent only in its document's colour scheme.
const STYLE = `
  :host { all: initial !important; display: block !important }
  :host([hidden]), :host::before, :host::after { display: none !important }
  * { box-sizing: border-box }
  .card { position: relative; width: 300px; max-width: 100%; height: 66px; font: 16px/20px system-ui, sans-serif }
  .compact { width: 164px; height: 120px }
  .flexible { width: 100% }
  button { display: flex; align-items: center; gap: 12px; width: 100%; height: 100%; margin: 0; padding: 0 16px;
    border: 1px solid ${themed("line")}; border-radius: ${themed("radius")}; background: ${themed("surface")};
    color: ${themed("text")}; font: inherit; text-align: start; cursor: pointer }
  button:focus-visible { outline: 3px solid ${themed("accent")}; outline-offset: -3px }
  button:has(+ :not(:empty)) { padding-bottom: 16px }
  .compact button:has(+ :not(:empty)) { padding-bottom: 46px }
  button::before { content: ""; flex: none; box-sizing: border-box; width: 28px; height: 28px;
    border: 2px solid ${themed("muted")}; border-radius: 5px; line-height: 24px; text-align: center }
  [aria-busy=true]::before { border-radius: 50%; border-top-color: transparent; animation: spin 1s linear infinite }
  [aria-checked=true]::before { content: "✓" / ""; border-color: ${themed("accent")};
    background: ${themed("accent")}; color: ${themed("on-accent")} }
  p { position: absolute; inset: auto 17px 6px; margin: 0; color: ${themed("muted")}; font-size: 12px;
    line-height: 15px; pointer-events: none }
  dialog, iframe { width: 100%; height: 100%; max-width: none; max-height: none; margin: 0; border: 0;
    padding: 0; background: none }
  dialog { overflow: hidden; color-scheme: light }
  dialog::backdrop { background: #0b0e14a6 }
  @keyframes spin { to { rotate: 1turn } }
  @media (prefers-reduced-motion) { button::before { animation: none !important } }`;

export function make(name, attributes = {}, ...children) {
  const element = document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

/** An element for this window's document, which keeps the page's styles from its content. */
export function shielded(content, view = window) {
  const host = view.document.createElement("div");
  const sheet = new view.CSSStyleSheet();
  sheet.replaceSync(STYLE);
  host.attachShadow({ mode: "open" }).append(content);
  host.shadowRoot.adoptedStyleSheets = [sheet];
  return host;
}

function unusedId(name) {
  let id = name;
  for (let number = 1; document.getElementById(id); number++) id = `${name}-${number}`;
  return id;
}

/** The fields that carry the token, of the kinds that the vendor makes. */
export function makeFields(customName) {
  return (customName ? [customName] : names.map((name) => `${name}-response`)).map((name) => {
    const field = make(isTurnstile ? "input" : "textarea", { name, autocomplete: "off" });
    if (isTurnstile) field.type = "hidden";
    field.style.setProperty("display", "none", "important");
    return field;
  });
}

/**
 * Gives a field that is in the page an id, and names its form in its `form` attribute. To restore what was typed,
 * Chromium and Safari recognise a form by its first two fields, and they do not count a field with that attribute.
 */
export function placeField(field) {
  if (!field.isConnected) return;
  field.id ||= unusedId(field.name);
  const form = field.closest("form");
  if (field.hasAttribute("form") && field.form === form) return;
  if (form && !form.getAttribute("id")) form.setAttribute("id", unusedId("captcha-form"));
  field.setAttribute("form", form?.getAttribute("id"));
  if (!form || field.form !== form) field.removeAttribute("form");
}
