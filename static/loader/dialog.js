import { make, shielded } from "./elements.js";
import { script, server } from "./protocol.js";

/** A form in a small iframe borrows the room of the pages around it, as far as they have its origin. */
function roomyWindow() {
  let view = window;
  while (view.frameElement && (view.innerHeight < 480 || view.innerWidth < 300)) view = view.parent;
  return view;
}

/** Our frame, in a dialog that stays closed until there is something to show. `receive` gets its messages. */
export class Dialog {
  constructor(settings, title, receive) {
    this.src = `${server}widget/frame#${encodeURIComponent(JSON.stringify(settings))}`;
    Object.assign(this, { title, receive });
    this.mount(roomyWindow());
  }

  mount(view) {
    const { title, receive } = this;
    this.frame = make("iframe", { src: this.src, title });
    this.element = make("dialog", { "aria-label": title }, this.frame);
    this.element.oncancel = () => receive({ close: true });
    this.host = shielded(this.element, view);
    view.document.body.append(this.host);

    // A frame that could not be fetched may still fire load, but never speaks.
    const giveUp = () => {
      if (view === window) return receive({ unreachable: true });
      this.remove();
      this.mount(window); // The outer page's policy may not admit our frame.
    };
    const allow = (milliseconds) => {
      clearTimeout(this.silence);
      this.silence = setTimeout(giveUp, milliseconds);
    };
    allow(navigator.onLine ? 20_000 : 2000);
    this.frame.onload = () => allow(2000);
    const listener = ({ origin, source, data }) => {
      if (origin !== script.origin || source !== this.frame.contentWindow) return;
      clearTimeout(this.silence);
      this.frame.onload = null;
      receive(data);
    };
    view.addEventListener("message", listener);
    this.stopListening = () => view.removeEventListener("message", listener);
  }

  get shown() {
    return this.element.open;
  }

  show() {
    this.element.showModal();
    this.frame.focus();
    this.frame.contentWindow.postMessage("shown", script.origin);
  }

  /** Removing the frame stops its work and drops any late reply. */
  remove() {
    clearTimeout(this.silence);
    this.stopListening();
    this.element.close();
    this.host.remove();
  }
}
