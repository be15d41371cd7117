// The demo page: changing the widget's options, and showing the pool fill on a first run.
const element = (id) => document.getElementById(id);

// The server writes the widget and its snippet. The widget's script notices the new container by itself.
async function showChoices() {
  const query = `?${new URLSearchParams([...element("options").elements].map(({ name, value }) => [name, value]))}`;
  history.replaceState(null, "", query);
  const page = new DOMParser().parseFromString(await (await fetch(query)).text(), "text/html");
  if (location.search !== query) return; // A later choice has overtaken this one.
  for (const id of ["captcha", "snippet"]) element(id).replaceChildren(...page.getElementById(id).childNodes);
  document.documentElement.dataset.theme = page.documentElement.dataset.theme;
}

/** Brings in the widget once a challenge can be formed. */
async function poll() {
  const pool = await fetch("demo/progress").then((reply) => reply.json()).catch(() => ({}));
  if (pool.ready) {
    element("preparing").remove();
    element("captcha").hidden = false;
    return;
  }
  if (pool.tiles) element("bar").value = Math.min(pool.tiles / pool.needed, 0.95);
  if (pool.generator_failing) element("progress").textContent = "The generator hit an error. The server's log names it.";
  else if (pool.generator_running === false) element("progress").textContent = "Waiting for a generator to start.";
  else if (pool.needed) element("progress").textContent = `${pool.tiles} made; a grid needs ${pool.needed} or more.`;
  setTimeout(poll, 1000);
}

element("address").textContent = new URL("1/api.js", location);
element("options").onchange = showChoices;
if (element("preparing")) poll();
