// The loader: the script API of the vendor that its path names. web/widget_files.py joins it with its imports.
import { make } from "./loader/elements.js";
import { mount, own, scan, shared, unmount, watchPage } from "./loader/page.js";
import { call, isGoogle, isTurnstile, mimicsGoogle, names, ownName, protocol, query } from "./loader/protocol.js";
import { Widget } from "./loader/widget.js";

function findElement(target) {
  if (typeof target !== "string") return target?.nodeType === Node.ELEMENT_NODE ? target : null;
  try {
    return document.getElementById(target) ?? document.querySelector(target);
  } catch {
    return null;
  }
}

function find(id) {
  if (id != null && id !== "") {
    const widget = own.widgets.get(`${id}`) ?? shared.containers.get(findElement(id));
    return widget?.removed ? undefined : widget;
  }
  const present = [...own.widgets.values()].filter((widget) => widget.host.isConnected && !widget.option("isolated"));
  return present.at(isTurnstile ? -1 : 0);
}

function render(target, options) {
  const container = findElement(target);
  if (!container) throw new Error(`captcha-server: there is no container ${target}`);
  const earlier = find(container);
  // The page's own options replace a widget that we put there unasked.
  if (earlier?.host.parentNode && (earlier.origin === "page" || !options)) return earlier.id;
  if (earlier) unmount(earlier);
  return mount(container, options, "page").id;
}

/** reCAPTCHA v3. Calls may overlap, and each needs a token of its own. */
function executeScored(options) {
  const widget = Object.assign(new Widget("", make("div"), options), { scored: true, outcome: Promise.withResolvers() });
  const { promise } = widget.outcome;
  widget.check(true);
  return promise.catch((code) => Promise.reject(new Error(`captcha-server: ${code}`))).finally(() => widget.remove());
}

function execute(id, options) {
  if (id?.constructor === Object) [id, options] = [undefined, id];
  const widget = find(id) ?? (isTurnstile && id ? find(render(id, options)) : undefined);
  if (isGoogle && (widget ? options?.action : typeof id === "string" || own.sitekey)) {
    const sitekey = widget?.option("sitekey") ?? (typeof id === "string" ? id : own.sitekey);
    return executeScored({ sitekey, action: options?.action, callback: widget?.option("callback") });
  }
  if (!widget) {
    if (options?.async) return Promise.reject(id ? "invalid-captcha-id" : "missing-captcha");
    throw new Error(`captcha-server: there is no widget ${id ?? "yet"}`);
  }
  if (isTurnstile) Object.assign(widget.options, options);
  const outcome = widget.execute();
  if (options?.async) return outcome.then((response) => ({ response, key: widget.id }));
  // Google's promise stays pending when the visitor gives up.
  const passed = outcome.catch(() => new Promise(() => {}));
  return isGoogle ? passed : undefined;
}

const whenParsed = (action) =>
  document.readyState === "loading" ? document.addEventListener("DOMContentLoaded", action) : action();

if (!own.api) whenParsed(watchPage);
const api = (own.api ??= {
  render,
  execute,
  reset: (id) => find(id)?.reset(),
  remove: (id) => find(id) && unmount(find(id)),
  close: (id) => find(id)?.dialog && find(id).dismiss(),
  getResponse: (id) => find(id)?.token ?? "",
  getRespKey: (id) => (find(id)?.token ? find(id).id : ""),
  isExpired: (id) => find(id)?.state === "expired",
  setData() {},
  ready: (action) => whenParsed(() => setTimeout(call, 0, action)),
});
const waiting = window.___grecaptcha_cfg?.fns?.splice(0) ?? [];
if (!isGoogle) window[protocol] = api;
if (isGoogle || (mimicsGoogle && !shared.recaptcha)) window.grecaptcha = api;

const rendering = query("render") ?? "onload";
if (rendering !== "explicit") {
  if (rendering !== "onload") own.sitekey = rendering;
  // django-recaptcha gives the class to the hidden field of v3.
  const classes = names.filter((name) => name === ownName || window.grecaptcha === api);
  for (const name of classes) own.selectors.add(`.${name}[data-sitekey]:not([type=hidden])`);
}
whenParsed(scan);
// Ready waits a task, so the tag's own load event comes first, as some loaders require.
[query("onload"), ...waiting].forEach(api.ready);
