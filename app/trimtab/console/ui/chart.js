// Charts, drawn by Chart.js in the page's own colours.

import { h } from "./dom.js";

const charts = new Set();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
  charts.forEach((chart) => chart.update()),
);

const shade = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function axis({ title, ...options }) {
  const text = shade("muted");
  return {
    type: "linear",
    ...options,
    title: { display: true, text: title, color: text },
    ticks: { color: text, maxTicksLimit: 7, ...options.ticks },
    grid: { color: (tick) => shade(tick.tick?.value === 0 ? "muted" : "line")(), ...options.grid },
  };
}

/** Upright lines with a name each. Those close together have their names at different heights. */
function marking(marks) {
  const afterDatasetsDraw = ({ ctx, chartArea, scales }) => {
    ctx.save();
    ctx.font = "600 12px system-ui, sans-serif";
    ctx.setLineDash([3, 3]);
    marks.forEach(({ at, name }, index) => {
      const x = scales.x.getPixelForValue(at);
      const top = chartArea.top - 4 - 13 * index;
      ctx.strokeStyle = ctx.fillStyle = shade("text")();
      ctx.beginPath();
      ctx.moveTo(x, top - 9);
      ctx.lineTo(x, chartArea.bottom);
      ctx.stroke();
      ctx.textAlign = "right";
      ctx.fillText(name, x - 4, top);
    });
    ctx.restore();
  };
  return { id: "marks", afterDatasetsDraw };
}

const TONES = ["first", "second", "edge"];

function drawn(description, settings) {
  for (const old of charts) {
    if (old.shown && !old.canvas.isConnected) {
      charts.delete(old);
      old.destroy();
    }
  }
  const canvas = h("canvas", { role: "img", "aria-label": description });
  const frame = h("div.chart", canvas);
  Object.assign(settings.options, { animation: false, maintainAspectRatio: false });
  settings.options.plugins = { legend: { display: false } };
  const chart = new Chart(canvas, settings);
  requestAnimationFrame(() => (chart.shown = true));
  charts.add(chart);
  return { chart, frame };
}

/** Stacked bars, one for each of `labels`. Each of `series` has a label and its values. */
export function barChart(description, labels, series) {
  const datasets = series.map(({ label, values }, at) => ({
    label,
    data: values,
    backgroundColor: shade(TONES[at]),
  }));
  const scales = {
    x: axis({ title: "Day, in UTC", type: "category", stacked: true }),
    y: axis({ title: "Texts", stacked: true, ticks: { precision: 0 } }),
  };
  const { frame } = drawn(description, { type: "bar", data: { labels, datasets }, options: { scales } });
  return [frame, legend(series.map((one) => one.label))];
}

function draw(description, axes, series, marks) {
  const datasets = series.map(({ label, points, axis = "y" }, index) => ({
    label,
    data: points,
    yAxisID: axis,
    borderColor: shade(index ? "second" : "first"),
    backgroundColor: shade(index ? "second" : "first"),
    borderDash: index ? [6, 3] : [],
    borderWidth: 2,
    pointRadius: points.length > 40 ? 1 : 3,
  }));
  const options = {
    interaction: { mode: "index", intersect: false },
    layout: { padding: { top: 13 * marks.length + 4 } },
    scales: Object.fromEntries(Object.entries(axes).map(([name, settings]) => [name, axis(settings)])),
  };
  return drawn(description, { type: "line", data: { datasets }, options, plugins: [marking(marks)] });
}

/** `axes` has x, y and perhaps y2. Each of `series` has a label, its points, and the axis that it belongs to. */
export function lineChart(description, axes, series, marks = []) {
  const { frame } = draw(description, axes, series, marks);
  return [frame, series.length > 1 && legend(series.map((one) => one.label))];
}

/** A line of points, one of which is marked. `onChoose` is given the index of the one nearest to a click. */
export function choiceChart(description, axes, points, onChoose) {
  const { chart, frame } = draw(description, axes, [{ points }, { points: [] }], []);
  const [line, marked] = chart.data.datasets;
  Object.assign(marked, { pointRadius: 7, pointHoverRadius: 7, borderDash: [], order: -1, clip: false });
  line.clip = false;
  chart.options.interaction = { mode: "nearest", intersect: false };
  chart.options.plugins.tooltip = { enabled: false };
  chart.options.onClick = (_, near) => {
    const point = near.find((one) => one.datasetIndex === 0);
    if (point) onChoose(point.index);
  };
  const mark = (index) => {
    marked.data = [points[index]];
    chart.update();
  };
  return { element: frame, mark };
}

export function legend(names) {
  return h(
    "p.legend",
    names.map((name, index) => h(`span.${TONES[index]}`, name)),
  );
}
