// The loader: the checkbox, the dialog that holds our frame, and the script API that its own path names.
(() => {
  "use strict";
  const script = new URL(document.currentScript.src);
  const query = (name) => script.searchParams.get(name);
  const [path, protocol] = Object.entries({
    "/1/api.js": "hcaptcha",
    "/recaptcha/api.js": "recaptcha",
    "/turnstile/v0/api.js": "turnstile",
  }).find(([ending]) => script.pathname.endsWith(ending));
  const server = `${script.origin}${script.pathname.slice(0, -path.length)}/`;
  const isTurnstile = protocol === "turnstile";
  const isGoogle = protocol === "recaptcha";
  const mimicsGoogle = isTurnstile ? query("compat") === "recaptcha" : !/^(off|false)$/.test(query("recaptchacompat"));
  const ownName = { hcaptcha: "h-captcha", recaptcha: "g-recaptcha", turnstile: "cf-turnstile" }[protocol];
  const names = [...new Set([ownName, mimicsGoogle ? "g-recaptcha" : ownName])];

  const LANGUAGES = "ar de en es fr he hi it ja ko pt ru tr zh".split(" ");
  const ENGLISH = {
    label: "I am human",
    title: "Human check",
    passed: "Verified",
    expired: "Expired. Check again.",
    unreachable: "No connection. Try again.",
    failed: "Could not check. Try again.",
  };
  const THEME = {
    surface: "light-dark(#fff, #1b2029)",
    text: "light-dark(#1c2330, #eef1f6)",
    muted: "light-dark(#545e6e, #aab3c2)",
    line: "light-dark(#c9cfd9, #465063)",
    accent: "light-dark(#1d5bd6, #8ab4ff)",
    "on-accent": "light-dark(#fff, #10141b)",
    radius: "8px",
  };
  const themed = (name) => `var(--captcha-${name}, ${THEME[name]})`;
  // Important rules in a shadow root outrank the page's own.
  const STYLE = `
    :host { all: initial !important; display: block !important }
    :host([hidden]), :host::before, :host::after { display: none !important }
    * { box-sizing: border-box }
    .card { position: relative; width: 300px; max-width: 100%; height: 66px; font: 16px/20px system-ui, sans-serif }
    .compact { width: 164px; height: 120px }
    .flexible { width: 100% }
    button { display: flex; align-items: center; gap: 12px; width: 100%; height: 100%; padding: 0 16px;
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
      padding: 0; background: none; overflow: hidden }
    dialog::backdrop { background: #0b0e14a6 }
    @keyframes spin { to { rotate: 1turn } }
    @media (prefers-reduced-motion) { button::before { animation: none !important } }`;

  // A page may load this script twice.
  const shared = (window[Symbol.for("captcha-server")] ??= { containers: new WeakMap(), fields: {} });
  const { widgets, api } = (shared[protocol] ??= { widgets: new Map(), api: {}, count: 0 });

  // Looked up late: the page may define its callbacks after this script.
  function call(callback, ...values) {
    try {
      (typeof callback === "string" ? window[callback] : callback)?.(...values);
    } catch (error) {
      reportError(error);
    }
  }

  function make(name, attributes = {}, ...children) {
    const element = document.createElement(name);
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.append(...children);
    return element;
  }

  function shielded(content) {
    const host = make("div");
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(STYLE);
    host.attachShadow({ mode: "open" }).append(content);
    host.shadowRoot.adoptedStyleSheets = [sheet];
    return host;
  }

  class Widget {
    state = "idle"; // or open, passed, expired
    token = "";
    words = ENGLISH;

    constructor(id, container, options) {
      Object.assign(this, { id, container, options: { ...options } });
      const trigger = container.matches("button, input");
      const deferred = this.option("execution") === "execute" && (this.option("appearance") ?? "always") !== "always";
      // A grid cannot start by itself, as Turnstile's invisible widget does.
      const waits = !isTurnstile || this.option("execution") === "execute";
      this.invisible = trigger || deferred || (waits && this.option("size") === "invisible");
      this.scheme = { dark: "dark", light: "light", auto: "light dark" }[this.option("theme")];
      this.scheme ??= isTurnstile ? "light dark" : "light";
      this.box = make("button", { type: "button", role: "checkbox", tabindex: this.option("tabindex") ?? 0 });
      this.box.onclick = () => this.state !== "passed" && this.open();
      this.status = make("p", { role: "status" });
      this.card = make("div", { class: `card ${this.option("size")}` }, this.box, this.status);
      this.card.style.colorScheme = this.scheme;
      this.host = shielded(this.card);
      this.host.hidden = this.invisible;
      this.fields = this.makeFields();
      container[trigger ? "before" : "append"](this.host, ...this.fields);
      this.onTrigger = (event) => {
        event.preventDefault();
        const submit = () => !this.option("callback") && container.form?.requestSubmit(container);
        this.execute().then(submit, () => {});
      };
      if (trigger) container.addEventListener("click", this.onTrigger);
      this.enter("idle");
      this.chooseLanguage();
      // Turnstile's test keys pass with no click.
      if (!waits && /^1x0{20}/.test(this.option("sitekey"))) setTimeout(() => this.host.isConnected && this.open());
    }

    option(name) {
      return this.options[name] ?? this.container.getAttribute(`data-${name.toLowerCase()}`);
    }

    tell(callbacks, ...values) {
      for (const name of callbacks.split(" ")) call(this.option(name), ...values);
    }

    makeFields() {
      if (String(this.option("response-field")) === "false") return [];
      const custom = this.option("response-field-name");
      return (custom ? [custom] : names.map((name) => `${name}-response`)).map((name) => {
        this.container.querySelector(`[name="${name}"]`)?.remove(); // Left in a cloned page.
        const field = isTurnstile ? make("input", { name, type: "hidden" }) : make("textarea", { name });
        const earlier = (shared.fields[name] = (shared.fields[name] ?? -1) + 1);
        field.id = earlier ? `${name}-${earlier}` : name;
        field.style.setProperty("display", "none", "important");
        return field;
      });
    }

    async chooseLanguage() {
      const wishes = [this.option("hl"), this.option("language"), query("hl"), document.documentElement.lang];
      const tags = [...wishes, ...navigator.languages].map((wish) => `${wish}`.toLowerCase().replace("_", "-"));
      // The categories may be translated into a language that the widget does not speak.
      this.wish = tags.find((wish) => /^[a-z]{2,3}(-|$)/.test(wish)) ?? "en";
      this.language = tags.map((wish) => wish.split("-")[0]).find((code) => LANGUAGES.includes(code)) ?? "en";
      if (this.language !== "en") {
        const loaded = await import(`${server}static/languages/${this.language}.js`).catch(() => {});
        this.words = loaded?.default ?? ENGLISH;
      }
      this.enter(this.state, this.note);
    }

    enter(state, note) {
      Object.assign(this, { state, note });
      Object.assign(this.card, { lang: this.words.language ?? "en", dir: this.words.direction ?? "ltr" });
      this.box.textContent = this.words.label;
      this.box.setAttribute("aria-checked", state === "passed");
      this.box.setAttribute("aria-busy", state === "open");
      this.status.textContent = this.words[note] ?? "";
    }

    setToken(token) {
      clearTimeout(this.expiry);
      this.token = token;
      for (const field of this.fields) field.value = token;
    }

    execute() {
      if (this.token && !this.invisible) return Promise.resolve(this.token);
      this.outcome ??= new Promise((resolve, reject) => (this.settle = { resolve, reject }));
      const { outcome } = this;
      this.open();
      return outcome;
    }

    open() {
      if (this.frame) return;
      if (!window.HTMLDialogElement || !window.Worker) return this.fail("unsupported", "failed");
      this.setToken("");
      const style = getComputedStyle(this.container);
      const look = Object.keys(THEME).map((name) => [name, style.getPropertyValue(`--captcha-${name}`) || THEME[name]]);
      const text = (name) => `${this.option(name) ?? ""}`;
      const data = isTurnstile && { action: text("action"), cdata: text("cData") };
      const settings = {
        asking: { sitekey: text("sitekey"), origin: location.origin, protocol, ...data },
        language: this.language,
        wish: this.wish,
        scheme: this.scheme,
        look,
        retryAfter: this.option("retry") === "never" ? 0 : Number(this.option("retry-interval")) || 8000,
        refreshTimeout: this.option("refresh-timeout"),
      };
      const src = `${server}widget/frame#${encodeURIComponent(JSON.stringify(settings))}`;
      this.frame = make("iframe", { src, title: this.words.title });
      this.dialog = make("dialog", { "aria-label": this.words.title }, this.frame);
      this.dialog.oncancel = () => this.dismiss();
      document.body.append(shielded(this.dialog));
      // A frame that could not be fetched still fires load, but never speaks.
      const giveUp = (delay) => {
        clearTimeout(this.silence);
        this.silence = setTimeout(() => this.fail("network-error", "unreachable"), delay);
      };
      giveUp(20_000);
      this.frame.onload = () => giveUp(2000);
      this.listener = ({ origin, source, data }) => {
        if (origin === script.origin && source === this.frame.contentWindow) this.receive(data);
      };
      addEventListener("message", this.listener);
      // Some frameworks unmount a widget without removing it.
      this.watcher = new MutationObserver(() => this.host.isConnected || this.reset());
      this.watcher.observe(document, { childList: true, subtree: true });
      this.enter("open");
    }

    // Removing the frame stops its work and drops any late reply.
    shut(reason = "challenge-closed") {
      clearTimeout(this.silence);
      removeEventListener("message", this.listener);
      this.watcher?.disconnect();
      const shown = this.dialog?.open;
      this.dialog?.close();
      this.dialog?.getRootNode().host.remove();
      this.settle?.[this.token ? "resolve" : "reject"](this.token || reason);
      this.frame = this.dialog = this.outcome = this.settle = null;
      return shown;
    }

    receive({ show, close, timeout, error, token, expires_in }) {
      clearTimeout(this.silence);
      this.frame.onload = null;
      if (show && !this.dialog.open) {
        this.dialog.showModal();
        this.frame.contentWindow.postMessage("shown", script.origin);
        this.tell("open-callback before-interactive-callback");
      }
      if (timeout) this.tell("chalexpired-callback timeout-callback");
      if (error) {
        this.tell("error-callback", error);
        if (!this.frame) this.enter("idle", "failed"); // The callback reset the widget.
      }
      if (close) this.dismiss();
      if (token) this.pass(token, expires_in);
    }

    pass(token, seconds) {
      this.setToken(token);
      const shown = this.shut();
      this.enter("passed", "passed");
      this.expiry = setTimeout(() => {
        this.setToken("");
        this.enter("expired");
        if (this.host.isConnected) this.tell("expired-callback");
        if (!this.frame) this.enter(this.state, "expired");
      }, seconds * 1000);
      if (shown) this.tell("after-interactive-callback");
      this.tell("callback", token);
    }

    dismiss() {
      this.reset();
      this.tell("close-callback after-interactive-callback");
    }

    fail(error, note) {
      this.shut(error);
      this.tell(error === "unsupported" ? "unsupported-callback error-callback" : "error-callback", error);
      if (!this.frame) this.enter("idle", note);
    }

    reset() {
      this.setToken("");
      this.shut();
      this.enter("idle");
    }

    remove() {
      this.reset();
      this.container.removeEventListener("click", this.onTrigger);
      for (const element of [this.host, ...this.fields]) element.remove();
      shared.containers.delete(this.container);
      widgets.delete(this.id);
    }
  }

  function element(target) {
    if (typeof target !== "string") return target instanceof Element ? target : null;
    try {
      return document.getElementById(target) ?? document.querySelector(target);
    } catch {
      return null;
    }
  }

  function find(id) {
    if (id != null && id !== "") return widgets.get(id) ?? widgets.get(Number(id)) ?? shared.containers.get(element(id));
    const present = [...widgets.values()].filter((widget) => widget.host.isConnected && !widget.option("isolated"));
    return present.at(isTurnstile ? -1 : 0);
  }

  function render(target, options) {
    const container = element(target);
    if (!container) throw new Error(`captcha-server: there is no container ${target}`);
    const earlier = shared.containers.get(container);
    if (earlier?.host.parentNode) return earlier.id;
    earlier?.remove();
    const number = shared[protocol].count++;
    const widget = new Widget(isGoogle ? number : `${protocol}-${number}`, container, options);
    widgets.set(widget.id, widget);
    shared.containers.set(container, widget);
    return widget.id;
  }

  function execute(id, options) {
    if (id?.constructor === Object) [id, options] = [undefined, id];
    const widget = find(id) ?? (isTurnstile && id && find(render(id, options)));
    if (!widget) throw new Error(`captcha-server: there is no widget ${id ?? "yet"}. reCAPTCHA v3 is not supported.`);
    if (isTurnstile) Object.assign(widget.options, options);
    const outcome = widget.execute();
    if (options?.async) return outcome.then((response) => ({ response, key: widget.id }));
    const quiet = outcome.catch(() => new Promise(() => {}));
    return isGoogle ? quiet : undefined;
  }

  const whenParsed = (action) =>
    document.readyState === "loading" ? document.addEventListener("DOMContentLoaded", action) : action();

  if (!api.render) {
    Object.assign(api, {
      render,
      execute,
      reset: (id) => find(id)?.reset(),
      remove: (id) => find(id)?.remove(),
      close: (id) => find(id)?.frame && find(id).dismiss(),
      getResponse: (id) => find(id)?.token ?? "",
      getRespKey: (id) => (find(id)?.token ? find(id).id : ""),
      isExpired: (id) => find(id)?.state === "expired",
      setData() {},
      ready: (action) => whenParsed(() => setTimeout(call, 0, action)),
    });
  }
  const waiting = window.___grecaptcha_cfg?.fns?.splice(0) ?? [];
  if (!isGoogle) window[protocol] = api;
  if (isGoogle || (mimicsGoogle && !shared.recaptcha)) window.grecaptcha = api;

  if (query("render") !== "explicit") {
    const classes = names.filter((name) => name === ownName || window.grecaptcha === api);
    const selector = classes.map((name) => `.${name}[data-sitekey]`);
    whenParsed(() => document.querySelectorAll(selector).forEach((container) => render(container)));
  }
  // Ready waits a task, so the tag's own load event comes first, as some loaders require.
  [query("onload"), ...waiting].forEach(api.ready);
})();
