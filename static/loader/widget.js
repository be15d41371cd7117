import { Dialog } from "./dialog.js";
import { THEME, make, makeFields, placeField, shielded } from "./elements.js";
import { ENGLISH, NO_ADDRESS, chooseLanguage, loadWords } from "./language.js";
import { call, errorCode, isGoogle, isTurnstile, mimicsGoogle, protocol } from "./protocol.js";

/** Marks a widget's element with its id, so that a copy of the page shows where it was. */
export const MARK = `data-captcha-${protocol}`;

// An <iframe srcdoc> has no origin in its address, but inherits one. A file or a sandboxed frame has none at all.
const pageOrigin = location.origin === "null" ? window.origin : location.origin;
const hasOrigin = window.origin !== "null" && !/^(null|file:)/.test(pageOrigin);

/** One checkbox, seen or not, with its token. Its state is idle, checking, passed or expired. */
export class Widget {
  token = "";
  words = ENGLISH;

  constructor(id, container, options) {
    Object.assign(this, { id, container, options: { ...options } });
    this.isButton = container.matches("button, input");
    this.invisible = this.isButton || this.option("size") === "invisible";
    const waits = this.option("execution") === "execute" || this.isButton || (mimicsGoogle && this.invisible);
    this.startsItself = isTurnstile && !waits;
    this.scheme = { dark: "dark", light: "light", auto: "light dark" }[this.option("theme")];
    this.scheme ??= isTurnstile ? "light dark" : "light";

    this.box = make("button", { type: "button", role: "checkbox", tabindex: this.option("tabindex") ?? 0 });
    this.box.onclick = () => this.token || this.check();
    this.status = make("p", { role: "status" });
    this.card = make("div", { class: `card ${this.option("size")}` }, this.box, this.status);
    this.card.style.colorScheme = this.scheme;
    this.fields = String(this.option("response-field")) === "false" ? [] : makeFields(this.option("response-field-name"));
    this.host = shielded(this.card);
    this.host.setAttribute(MARK, id);
    this.host.append(...this.fields);
    container[this.isButton ? "before" : "append"](this.host);
    if (this.isButton) container.addEventListener("click", this.onButton);

    this.languages = chooseLanguage(this.option("hl") ?? this.option("language"));
    loadWords(this.languages.language).then((words) => {
      this.words = words;
      this.enter(this.state, this.note);
    });
    this.reset();
  }

  option(name) {
    return this.options[name] ?? this.container.getAttribute(`data-${name.toLowerCase()}`);
  }

  /** Calls the page's callbacks of these names. */
  tell(callbacks, ...values) {
    return callbacks.split(" ").map((name) => call(this.option(name), ...values));
  }

  enter(state, note) {
    Object.assign(this, { state, note });
    Object.assign(this.card, { lang: this.words.language ?? "en", dir: this.words.direction ?? "ltr" });
    this.box.textContent = this.words.label;
    this.box.ariaChecked = state === "passed";
    this.box.ariaBusy = state === "checking";
    this.status.textContent = this.words[note] ?? note ?? "";
  }

  setToken(token) {
    clearTimeout(this.timer);
    this.token = token;
    for (const field of this.fields) {
      field.value = token;
      placeField(field);
    }
  }

  onButton = (event) => {
    event.preventDefault();
    const submit = () => this.option("callback") || this.container.form?.requestSubmit(this.container);
    this.execute().then(submit, () => {});
  };

  /** Resolves to a token, or rejects with an error code. */
  execute() {
    if (this.token && !this.host.hidden) return Promise.resolve(this.token);
    const { promise } = (this.outcome ??= Promise.withResolvers());
    this.check();
    return promise;
  }

  /** Gets a token. A quiet check is one that nobody asked for, and it never opens the dialog. */
  check(quiet = false) {
    if (this.reporting || (this.dialog && !this.quiet)) return;
    this.dialog?.remove();
    this.setToken("");
    this.quiet = quiet;
    if (this.option("appearance") === "execute") this.host.hidden = this.invisible;
    if (!window.HTMLDialogElement || !window.Worker) return this.fail("unsupported", "failed");
    if (!hasOrigin) return this.fail("hostname-not-allowed", NO_ADDRESS);
    this.dialog = new Dialog(this.frameSettings(), this.words.title, (message) => this.receive(message));
    this.enter("checking", navigator.onLine ? "checking" : "unreachable");
  }

  frameSettings() {
    const style = getComputedStyle(this.container);
    const text = (name) => `${this.option(name) ?? ""}`;
    const asking = { sitekey: text("sitekey"), origin: pageOrigin, protocol };
    if (isTurnstile) Object.assign(asking, { action: text("action"), cdata: text("cData") });
    // Stimulus has a data-action too, but its values hold "#".
    if (this.scored || (isGoogle && this.isButton && /^[\w/]+$/.test(text("action")))) {
      Object.assign(asking, { protocol: "recaptcha-v3", action: text("action") });
    }
    return {
      asking,
      ...this.languages,
      // In a frame, browsers may report the page's colour scheme in place of the device's.
      scheme: this.scheme === "light dark" && matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : this.scheme,
      look: Object.keys(THEME).map((name) => [name, style.getPropertyValue(`--captcha-${name}`) || THEME[name]]),
      quiet: this.quiet,
      declineFree: this.option("puzzle") === "always",
      retryAfter: this.retryAfter,
      refreshTimeout: this.option("refresh-timeout"),
    };
  }

  get retryAfter() {
    return this.option("retry") === "never" ? 0 : Number(this.option("retry-interval")) || 8000;
  }

  receive({ show, close, timeout, unreachable, needsVisitor, error, detail, final, token, expires_in }) {
    if (show && !this.quiet && !this.dialog.shown) {
      this.dialog.show();
      this.enter("checking");
      this.tell("open-callback before-interactive-callback");
    }
    if (timeout) this.tell("chalexpired-callback timeout-callback");
    if (close) this.dismiss();
    if (unreachable) this.fail("network-error", "unreachable");
    if (needsVisitor) this.askForClick();
    if (token) this.pass(token, expires_in);
    if (!error) return;
    if (final || this.scored) this.settle(errorCode(error, detail));
    if (this.quiet) this.showTrouble(error === "network-error" ? "unreachable" : "failed");
    this.report(error, detail);
  }

  askForClick() {
    this.shut();
    this.host.hidden = false;
    this.enter("idle");
    // An invisible widget's container may be clipped to nothing, where no checkbox could be clicked.
    const [room] = this.container.getClientRects();
    if (room && !room.width && !room.height) this.check();
  }

  pass(token, seconds) {
    const { shown } = this.dialog;
    this.setToken(token);
    this.shut();
    this.enter("passed", "passed");
    this.deadline = Date.now() + seconds * 1000;
    this.timer = setTimeout(() => this.expire(), seconds * 1000);
    if (shown) this.tell("after-interactive-callback");
    this.tell("callback", token);
  }

  expire() {
    this.setToken("");
    this.enter("expired", "expired");
    if (this.host.isConnected) this.tell("expired-callback");
    if (this.state === "idle") this.enter("idle", "expired"); // The callback reset the widget.
    this.refresh();
  }

  /** Free passes are few, so a hidden tab spends none. */
  refresh() {
    const automatic = this.startsItself && (this.option("refresh-expired") ?? "auto") === "auto";
    if (automatic && this.state === "expired" && !document.hidden) this.check(true);
  }

  fail(error, note) {
    this.shut(errorCode(error));
    this.showTrouble(note);
    if (this.quiet && !this.scored && note === "unreachable" && this.retryAfter) this.checkQuietly(this.retryAfter);
    if (error === "unsupported") this.tell("unsupported-callback");
    this.report(error, this.status.textContent);
  }

  showTrouble(note) {
    this.host.hidden = false;
    this.enter("idle", note);
  }

  /** Many clients call `reset` in their error callback. That must not wipe the message, or a visitor's selection. */
  report(error, detail) {
    this.reporting = true;
    const [handled] = this.tell("error-callback", ...(isGoogle ? [] : [errorCode(error, detail)]));
    this.reporting = false;
    if (!handled) console.warn(`captcha-server: ${error}`, detail ?? "");
  }

  checkQuietly(delay) {
    this.timer = setTimeout(() => this.check(true), delay);
  }

  settle(reason) {
    this.outcome?.[this.token ? "resolve" : "reject"](this.token || reason);
    this.outcome = null;
  }

  shut(reason = "challenge-closed") {
    this.dialog?.remove();
    this.dialog = null;
    this.settle(reason);
  }

  stop() {
    this.setToken("");
    this.shut();
    this.enter("idle");
  }

  dismiss() {
    this.stop();
    this.tell("close-callback after-interactive-callback");
  }

  reset() {
    if (this.reporting) {
      // With `retry` off, this is how a Turnstile page asks for another try.
      if (this.quiet && this.startsItself && !this.retryAfter) this.checkQuietly(8000);
      return;
    }
    this.stop();
    this.host.hidden = this.invisible || /^(execute|interaction-only)$/.test(this.option("appearance"));
    if (this.startsItself) this.checkQuietly(0);
  }

  remove() {
    this.stop();
    this.container.removeEventListener("click", this.onButton);
    this.host.remove();
  }
}
