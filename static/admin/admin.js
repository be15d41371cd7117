// What every dashboard page shares: live regions, charts, confirmations and copy buttons.
let timer;
let latest = 0;

export const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

// Takes from a newer copy of this page each region whose stamp differs. Others keep their focus and their ticks.
export function update(newer) {
  latest++;
  for (const region of newer.querySelectorAll("[data-stamp]")) {
    const shown = document.getElementById(region.id);
    if (!shown || shown.dataset.stamp === region.dataset.stamp || "pending" in region.dataset) continue;
    const copy = document.importNode(region, true);
    // A status region stays in place, or screen readers would not announce it.
    if (shown.role === "status") {
      shown.replaceChildren(...copy.childNodes);
      shown.dataset.stamp = region.dataset.stamp;
      shown.toggleAttribute("data-live", "live" in region.dataset);
    } else shown.replaceWith(copy);
  }
  enhance();
}

export async function refresh() {
  const mine = latest;
  const response = await fetch(location.href).catch(() => null);
  if (response?.redirected) return location.reload(); // Signed out.
  const newer = response?.ok ? await parse(response) : null;
  if (mine === latest) newer ? update(newer) : enhance();
}

function enhance() {
  clearTimeout(timer);
  const live = document.querySelector("[data-live]");
  if (live) timer = setTimeout(refresh, Number(live.dataset.live) || 400);
  if (document.querySelector("[data-chart]")) import("./charts.js").then(({ drawCharts }) => drawCharts());
  dispatchEvent(new Event("updated"));
}

addEventListener("click", async (event) => {
  const { confirm: question, copy } = event.target.dataset ?? {};
  if (question && !confirm(question)) event.preventDefault();
  if (copy) {
    // Selected first, since the clipboard is closed to pages that are not on HTTPS.
    getSelection().selectAllChildren(document.getElementById(copy));
    await navigator.clipboard?.writeText(getSelection().toString());
    event.target.textContent = navigator.clipboard ? "Copied" : "Selected";
  }
});

addEventListener("change", ({ target }) => {
  if ("submitOnChange" in (target.form?.dataset ?? {})) target.form.submit();
  if ("selectAll" in target.dataset) {
    for (const box of target.form.querySelectorAll("[name=picture]")) box.checked = target.checked;
  }
});

for (const part of document.querySelectorAll("[data-address]")) part.textContent = new URL(part.dataset.address, location);
// A page that answers a form takes its own address, so that reloading it does not send the form again.
const own = document.querySelector("[data-location]")?.dataset.location;
if (own) {
  for (const link of document.querySelectorAll("a[href]")) link.href = link.href;
  for (const form of document.querySelectorAll("form[action]")) {
    form.setAttribute("action", new URL(form.getAttribute("action"), location));
  }
  history.replaceState(null, "", own);
}
enhance();
