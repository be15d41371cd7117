// Which language a widget speaks. The checkbox's English is here, which saves it a request.
import { isTurnstile, query, server } from "./protocol.js";

const LANGUAGES = "ar de en es fr he hi it ja ko pt ru tr zh".split(" ");
export const ENGLISH = {
  label: "I am human",
  title: "Human check",
  checking: "Checking…",
  passed: "Verified",
  expired: "Expired. Check again.",
  unreachable: "No connection. Try again.",
  failed: "Could not check. Try again.",
};
// Only a site's developer meets this, so it is not translated.
export const NO_ADDRESS = "Serve this page over HTTP. It has no hostname.";

/** `language` is the first that we speak. `wish` is the first of all, since an operator may have translated into it. */
export function chooseLanguage(chosen) {
  // Turnstile goes by the browser alone, and reCAPTCHA has the old code for Hebrew.
  const wishes = [chosen, query("hl"), isTurnstile ? "" : document.documentElement.lang, ...navigator.languages];
  const tags = wishes.map((wish) => `${wish}`.toLowerCase().replace("_", "-").replace(/^iw\b/, "he"));
  return {
    language: tags.map((tag) => tag.split("-")[0]).find((code) => LANGUAGES.includes(code)) ?? "en",
    wish: tags.find((tag) => /^[a-z]{2,3}(-|$)/.test(tag)) ?? "en",
  };
}

export async function loadWords(language) {
  const file = language !== "en" && (await import(`${server}static/languages/${language}.js`).catch(() => {}));
  return file?.default ?? ENGLISH;
}
