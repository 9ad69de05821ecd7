// Figures and charts.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const number = (n = 0) => compact.format(n >= 10 ? Math.round(n) : n >= 0.1 ? Math.round(n * 10) / 10 : n);
const millis = (ms) => (ms >= 1000 ? `${number(ms / 1000)} s` : `${number(ms)} ms`);
const share = (ratio) => (ratio > 0 && ratio < 0.01 ? "<1%" : `${Math.round(100 * ratio)}%`);
const words = (name) => name.replaceAll("_", " ");

const callLayers = [
  { key: "ok", color: "#35a873" },
  { key: "client_errors", color: "#7aa7d9" },
  { key: "other", color: "#9aa5b4" },
  { key: "errors", color: "#d9363c" },
  { key: "rejected", color: "#f0a92e" },
];
// The report lists the reasons, and each takes the colour at its place.
const reasonColors = ["#e8792f", "#8b66d9", "#d9363c", "#d65ba5", "#a3743f", "#2aa6b3", "#64748b", "#3f7fdb", "#7a9a2b", "#b8a11f"];
const rejectLayers = (reasons) => [
  ...reasons.map((key, i) => ({ key, color: reasonColors[i % reasonColors.length] })),
  { key: "shadowed", color: "#c3cad4" },
];
const latencyLayers = [
  { key: "p50_ms", label: "p50", color: "#3f7fdb" },
  { key: "p99_ms", label: "p99", color: "#8b66d9" },
];
const inFlightLayers = [{ key: "in_flight", color: "#2aa6b3" }];
const breakerShades = [null, "#3f7fdb", "#f0a92e", "#d9363c"];

// A chart is at least this many seconds wide, and grows with the history.
const minWidth = 30;

// ceiling rounds up to a number that reads well on an axis.
function ceiling(peak) {
  if (peak <= 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * [1, 1.5, 2, 3, 5, 7.5, 10].find((step) => step * unit >= peak);
}

// plot draws the layers that have a series, stacked or as lines. One unit of x
// is one sample, with the newest at the right edge.
function plot(series, layers, { lines = false, top, grid = false } = {}) {
  const present = layers.filter((layer) => series[layer.key]);
  let floor = [];
  const bands = present.map(({ key, color }) => {
    const low = series[key].map((_, i) => (lines ? 0 : floor[i] ?? 0));
    floor = series[key].map((value, i) => low[i] + value);
    return { color, low, high: floor };
  });
  top ??= ceiling(Math.max(0, ...bands.flatMap((band) => band.high)));
  const length = Object.values(series)[0]?.length ?? 0;
  const width = Math.max(minWidth, length);
  const x = (i) => width - length + i;
  const y = (value) => (100 - (98 * value) / top).toFixed(1);
  const steps = (values) => values.flatMap((value, i) => [`${x(i)},${y(value)}`, `${x(i) + 1},${y(value)}`]);
  // A latency of zero means that nothing was measured, so the line breaks there.
  const line = (values) => values.map((v, i) => (v ? `${values[i - 1] ? "L" : "M"}${x(i)},${y(v)}h1` : "")).join("");
  const shades = breakerShades.map((color, level) => color && series.breaker && shape("path", {
    d: series.breaker.map((v, i) => (v === level ? `M${x(i)},0h1v100h-1z` : "")).join(""), fill: color, opacity: 0.1,
  }));
  const svg = shape("svg", { viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", "aria-hidden": true },
    shades,
    grid && shape("path", { class: "grid", d: `M0,2H${width}M0,51H${width}` }),
    bands.map(({ color, low, high }) => lines
      ? shape("path", { d: line(high), fill: "none", stroke: color, "stroke-width": 1.6 })
      : shape("polygon", { points: [...steps(high), ...steps(low).reverse()].join(" "), fill: color })));
  return { svg, top, width, present };
}

// chart is a plot with its scale, and a legend that gives the latest values.
function chart(title, series, layers, { lines = false, format = number } = {}) {
  const { svg, top, width, present } = plot(series, layers, { lines, grid: true });
  const legend = present.map(({ key, label, color }) => {
    const swatch = shape("svg", { viewBox: "0 0 8 8", "aria-hidden": true }, shape("rect", { width: 8, height: 8, rx: 2, fill: color }));
    const latest = series[key].at(-1);
    return el("span", {}, swatch, `${label ?? words(key)} ${lines && !latest ? "–" : format(latest)}`);
  });
  return el("figure", {},
    el("figcaption", {}, el("b", {}, title), present.length > 0 && el("span", {}, `0 to ${format(top)}`)),
    svg,
    el("div", { class: "axis" }, el("span", {}, `${width} s ago`), el("span", {}, "now")),
    el("div", { class: "legend" }, legend.length ? legend : "none"));
}
