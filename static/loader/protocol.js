// What this script's own address says: where the server is, and whose API the page expects.

// A module has no currentScript. A stack trace names the file, though Safari may leave out the query.
function ownAddress() {
  if (document.currentScript) return document.currentScript.src;
  const [traced] = /https?:\S+?\/api\.js(\?\S*?(?=:\d+:\d+))?/.exec(new Error().stack);
  return [...document.scripts].find(({ src }) => src.startsWith(traced))?.src ?? traced;
}

export const script = new URL(ownAddress());
export const query = (name) => script.searchParams.get(name);
export const [path, protocol, ownName] = [
  ["/1/api.js", "hcaptcha", "h-captcha"],
  ["/recaptcha/api.js", "recaptcha", "g-recaptcha"],
  ["/turnstile/v0/api.js", "turnstile", "cf-turnstile"],
].find(([ending]) => script.pathname.endsWith(ending));
export const server = `${script.origin}${script.pathname.slice(0, -path.length)}/`;
export const isTurnstile = protocol === "turnstile";
export const isGoogle = protocol === "recaptcha";
export const mimicsGoogle = isTurnstile ? query("compat") === "recaptcha" : !/^(off|false)$/.test(query("recaptchacompat"));
/** The containers' classes, which also begin the names of the fields. */
export const names = [...new Set([ownName, mimicsGoogle ? "g-recaptcha" : ownName])];

const TURNSTILE_CODES = {
  "invalid-sitekey": "110100",
  "hostname-not-allowed": "110200",
  unsupported: "110500",
  "network-error": "200500",
};
const HCAPTCHA_CODES = {
  "bad-request": "invalid-data",
  "quota-spent": "rate-limited",
  "server-busy": "internal-error",
  "database-unavailable": "internal-error",
};

/** One of our errors, as the vendor's clients know it. */
export function errorCode(error, detail = "") {
  if (!isTurnstile) return HCAPTCHA_CODES[error] ?? error;
  if (error === "bad-request") return /action/.test(detail) ? "110420" : /cdata/.test(detail) ? "110430" : "110100";
  return TURNSTILE_CODES[error] ?? "300010";
}

/** Calls one of the page's functions. A name is looked up late, since the page may define it after this script. */
export function call(callback, ...values) {
  try {
    return (typeof callback === "string" ? window[callback] : callback)?.(...values);
  } catch (error) {
    reportError(error);
  }
}
