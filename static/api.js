// The loader. It runs in the host page, puts our frame in each container, and hands the page its token.
(() => {
  "use strict";
  if (window.hcaptcha?.render) return;

  const script = new URL(document.currentScript.src);
  const FIELDS = ["h-captcha-response", "g-recaptcha-response"];
  const widgets = new Map();
  let rendered = 0;

  // Names are looked up late, because the page may define its callbacks after this script has run.
  const call = (callback, ...values) =>
    (typeof callback === "string" ? window[callback] : callback)?.(...values);

  class Widget {
    constructor(container, options) {
      this.container = container;
      this.option = (name) => options?.[name] ?? container.getAttribute(`data-${name}`);
      this.fields = FIELDS.map((name) =>
        Object.assign(document.createElement("input"), { type: "hidden", name }),
      );
      container.append(...this.fields);
      this.reset();
    }

    // A new frame drops whatever the old one was still waiting for.
    reset() {
      this.setToken("");
      this.frame?.remove();
      const address = new URL("../widget/frame", script);
      address.hash = new URLSearchParams({ sitekey: this.option("sitekey") ?? "", origin: location.origin });
      this.frame = Object.assign(document.createElement("iframe"), { src: address, title: "Human check" });
      Object.assign(this.frame.style, {
        display: "block", width: "402px", maxWidth: "100%", height: "66px", border: "0", colorScheme: "light",
      });
      this.container.prepend(this.frame);
    }

    remove() {
      this.setToken("");
      for (const element of [this.frame, ...this.fields]) element.remove();
    }

    setToken(token) {
      clearTimeout(this.expiry);
      this.token = token;
      for (const field of this.fields) field.value = token;
    }

    receive(message) {
      if (message.height) this.frame.style.height = `${message.height}px`;
      if (message.error) call(this.option("error-callback"), message.error);
      if (message.token) {
        this.setToken(message.token);
        this.expiry = setTimeout(() => {
          this.reset();
          call(this.option("expired-callback"));
        }, message.expires_in * 1000);
        call(this.option("callback"), message.token);
      }
    }
  }

  addEventListener("message", ({ origin, source, data }) => {
    if (origin !== script.origin) return;
    for (const widget of widgets.values()) {
      if (widget.frame.contentWindow === source) return widget.receive(data);
    }
  });

  const orFirst = (id) => id ?? widgets.keys().next().value;

  function render(target, options) {
    const container = typeof target === "string" ? document.getElementById(target) : target;
    if (!container) throw new Error(`captcha-server: there is no container ${target}`);
    for (const [id, widget] of widgets) if (widget.container === container) return id;
    const id = `captcha-${++rendered}`;
    widgets.set(id, new Widget(container, options));
    return id;
  }

  window.hcaptcha = {
    render,
    reset: (id) => widgets.get(orFirst(id))?.reset(),
    getResponse: (id) => widgets.get(orFirst(id))?.token ?? "",
    remove(id) {
      widgets.get(orFirst(id))?.remove();
      widgets.delete(orFirst(id));
    },
  };

  function start() {
    if (script.searchParams.get("render") !== "explicit") {
      for (const container of document.querySelectorAll(".h-captcha")) render(container);
    }
    call(script.searchParams.get("onload"));
  }

  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else setTimeout(start);
})();
