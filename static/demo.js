// Shows the pool filling, and brings in the widget once a challenge can be formed.
const element = (id) => document.getElementById(id);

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

poll();
