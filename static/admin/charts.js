// Draws each canvas that has a `data-chart`, as captcha_server/web/admin/formats.py describes it.
import * as library from "../vendor/chart.js";

const { Chart, ...parts } = library;
Chart.register(Object.values(parts));

const COLOURS = ["#4f7df3", "#e8743b", "#94a3b8", "#19a979", "#b05cd6", "#d6a400", "#e0528d", "#13a4b4"];
const POINTS = ["circle", "rect", "triangle", "rectRot"];

// A point's third value stands beside it.
function writeNotes(chart, series, note) {
  Object.assign(chart.ctx, { fillStyle: Chart.defaults.color, textAlign: "center" });
  series.forEach(({ values }, index) => {
    const { x, y } = chart.getDatasetMeta(index).data[0];
    if (chart.isDatasetVisible(index)) chart.ctx.fillText(values[0][2] + note, x, y + 18);
  });
}

// An axis whose title ends in % is a share, so it never runs below 0 or above 100.
const range = (title, values) => (title.endsWith("%") ? { min: 0, max: values.some((value) => value > 50) ? 100 : undefined } : {});

function draw(canvas) {
  const { kind, x, y, labels, series, note } = JSON.parse(canvas.dataset.chart);
  const { color, borderColor, fontFamily } = getComputedStyle(canvas);
  Object.assign(Chart.defaults, { color, borderColor, animation: false, maintainAspectRatio: false });
  Chart.defaults.font.family = fontFamily;
  const scatter = kind === "scatter";
  const points = series.flatMap(({ values }) => values);
  const [xs, ys] = scatter ? [0, 1].map((at) => points.map((point) => point[at])) : [[], points];
  const axis = (text, values, more) => ({ title: { display: true, text }, stacked: kind === "bar", ...range(text, values), ...more });
  const datasets = series.map(({ label, values }, index) => ({
    label,
    data: values,
    clip: false, // Or a point at 100% would be cut in half.
    backgroundColor: COLOURS[index % COLOURS.length],
    borderColor: COLOURS[index % COLOURS.length],
    borderWidth: kind === "bar" ? 0 : 2,
    pointStyle: POINTS[index % POINTS.length],
    pointRadius: scatter ? 6 : labels.length > 40 ? 1 : 3,
  }));
  new Chart(canvas, {
    type: kind,
    data: { labels, datasets },
    plugins: note ? [{ afterDatasetsDraw: (chart) => writeNotes(chart, series, note) }] : [],
    options: {
      interaction: { mode: scatter ? "nearest" : "index", intersect: false },
      scales: {
        x: axis(x, xs, { grid: { display: scatter }, grace: "10%", ticks: { maxTicksLimit: 8, maxRotation: 0 } }),
        y: axis(y, ys, { beginAtZero: true, grace: "5%", ticks: { maxTicksLimit: 6 } }),
      },
      plugins: { legend: { display: scatter || series.length > 1, position: "bottom", labels: { usePointStyle: true } } },
    },
  });
}

export function drawCharts() {
  for (const chart of Object.values(Chart.instances)) if (!chart.canvas.isConnected) chart.destroy();
  for (const canvas of document.querySelectorAll("[data-chart]")) if (!Chart.getChart(canvas)) draw(canvas);
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const chart of Object.values(Chart.instances)) chart.destroy();
  drawCharts();
});
