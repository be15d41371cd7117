// The page that a protected site shows in place of its own. It trades the widget's token for a pass cookie.
const [main, message, widget, back] = ["main", "#message", "#widget", "#back"].map((selector) =>
  document.querySelector(selector),
);
const PASSED = "captcha-passed";
const LOOP_MILLISECONDS = 30_000;

const say = (name) => (message.textContent = message.dataset[name]);

function stop(name) {
  say(name);
  widget.hidden = true;
}

// True if this tab passed at this address a moment ago, so that passing again unasked could go on for ever.
function justPassed() {
  const [address, time] = JSON.parse(sessionStorage.getItem(PASSED)) ?? [];
  sessionStorage.removeItem(PASSED);
  return address === location.href && Date.now() - time < LOOP_MILLISECONDS;
}

function keepsCookies() {
  document.cookie = "captcha-test=1; SameSite=Lax";
  const kept = document.cookie.includes("captcha-test=1");
  document.cookie = "captcha-test=; SameSite=Lax; Max-Age=0";
  return kept;
}

async function ask(options) {
  const reply = await fetch(main.dataset.pass, { ...options, signal: AbortSignal.timeout(20_000) });
  if (!reply.ok) throw new Error(`captcha-server answered ${reply.status}`);
  return reply;
}

async function buyPass(token) {
  try {
    await ask({ method: "POST", body: JSON.stringify({ token }) });
    const { kept } = await (await ask()).json();
    if (!kept) return stop("cookies");
  } catch {
    say("failed");
    return hcaptcha.reset();
  }
  // Reloading would send the form again as this site's own, even if another site had made it.
  if ("unsent" in main.dataset) {
    stop("resend");
    back.hidden = history.length < 2;
    return back.focus();
  }
  sessionStorage.setItem(PASSED, JSON.stringify([location.href, Date.now()]));
  location.reload();
}

function start() {
  let refused;
  try {
    if (!keepsCookies()) return stop("cookies");
    refused = justPassed();
  } catch {
    return stop("cookies"); // Browsers refuse storage where they refuse cookies.
  }
  if (!window.hcaptcha) return stop("failed");
  hcaptcha.render(widget, { callback: buyPass });
  if (refused) say("refused");
  else if (widget.dataset.puzzle === "auto") hcaptcha.execute();
}

back.onclick = () => history.back();
start();
