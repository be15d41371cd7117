// The page's widgets, and keeping them true as the page changes.
import { placeField } from "./elements.js";
import { isGoogle, protocol } from "./protocol.js";
import { MARK, Widget } from "./widget.js";

// A page may load this script twice, or load two vendors' scripts.
export const shared = (window[Symbol.for("captcha-server")] ??= { containers: new WeakMap() });
export const own = (shared[protocol] ??= { widgets: new Map(), selectors: new Set(), count: 0 });
const { widgets } = own;

/** `origin` says who asked for it: the "page", a container's "class", or a "copy" of the page. */
export function mount(container, options, origin, id = isGoogle ? own.count++ : `${protocol}-${own.count++}`) {
  const widget = Object.assign(new Widget(id, container, options), { origin });
  widgets.set(`${id}`, widget);
  shared.containers.set(container, widget);
  return widget;
}

export function unmount(widget) {
  widget.remove();
  widget.removed = true;
  widgets.delete(`${widget.id}`);
}

function dropDeparted(widget) {
  if (widget.host.isConnected) {
    widget.arrived = true;
    widget.fields.forEach(placeField);
    if (widget.dialog && !widget.dialog.host.isConnected) widget.stop();
  } else if (widget.origin === "class") {
    unmount(widget);
    shared.containers.delete(widget.container);
  } else if (widget.arrived) {
    // Some frameworks unmount a widget without removing it, and may put it back.
    widget.arrived = false;
    widget.stop();
  }
}

/** Turbo and htmx go back in history by copying the page, which copies a widget's element but not its content. */
function revive(copy) {
  const original = widgets.get(copy.getAttribute(MARK));
  const container = original?.isButton ? copy.nextElementSibling : copy.parentElement;
  copy.remove();
  if (!original || original.host.isConnected || !container || shared.containers.get(container)?.host.isConnected) return;
  original.remove();
  mount(container, original.options, "copy", original.id);
}

export function scan() {
  widgets.forEach(dropDeparted);
  for (const element of document.querySelectorAll(`[${MARK}]`)) if (!element.shadowRoot) revive(element);
  for (const container of own.selectors.size ? document.querySelectorAll([...own.selectors]) : []) {
    if (!shared.containers.has(container)) mount(container, {}, "class");
  }
}

// A token works once, so a form that has been sent or emptied holds no live one.
function onFormEvent(event) {
  for (const widget of widgets.values()) {
    const { token } = widget;
    if (!token || widget.host.closest("form") !== event.target) continue;
    // A later listener may still cancel the event. A page that is being left need not change.
    const drop = () => event.defaultPrevented || widget.token !== token || widget.reset();
    setTimeout(drop, event.type === "submit" ? 2000 : 0);
  }
}

export function watchPage() {
  new MutationObserver(scan).observe(document, { childList: true, subtree: true });
  for (const type of ["reset", "submit", "turbo:submit-end", "htmx:afterRequest", "htmx:after:request"]) {
    addEventListener(type, onFormEvent, true);
  }
  addEventListener("pagehide", () => widgets.forEach((widget) => widget.dialog && widget.stop()));
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) for (const widget of [...widgets.values()]) widget.token ? widget.expire() : widget.reset();
  });
  // Timers stand still while a device sleeps.
  document.addEventListener("visibilitychange", () => {
    for (const widget of [...widgets.values()]) widget.token && Date.now() > widget.deadline ? widget.expire() : widget.refresh();
  });
}
