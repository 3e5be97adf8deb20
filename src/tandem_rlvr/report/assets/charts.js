// Charts are drawn at the width that they have, so their labels keep their size.
const MARKERS = ["M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0", "M-3-3h6v6h-6z", "M0-4l4 7h-8z", "M0-4.5l4 4.5l-4 4.5l-4-4.5z", "M0 4l4-7h-8z"];
const DASHES = ["none", "7 4", "2 3", "9 3 2 3"];
const ROW = 34;
const hidden = new Set();
const colourOf = (arm) => data.colours[arm % data.colours.length];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const path = (points, attributes) => shape("path", { d: `M${points.join("L")}`, fill: "none", ...attributes });
const stroke = (arm) => ({ stroke: colourOf(arm), "stroke-width": 1.5, "stroke-dasharray": DASHES[arm % DASHES.length] });
const label = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);
const marker = (arm, x, y, ...children) =>
  shape("path", { class: "marker", d: MARKERS[arm % MARKERS.length], fill: colourOf(arm), transform: `translate(${x} ${y})` }, ...children);

function axis(values, from, to, leastStep = 0) {
  let [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  if (low === high) [low, high] = [low - (low ? Math.abs(low) / 10 : 0), high + (Math.abs(high) / 10 || 1)];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = Math.max(leastStep, power * [1, 2, 5, 10].find((n) => n * power >= (high - low) / 4.001));
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, n) => Number(((first + n) * step).toPrecision(6)));
  return { ticks, at: (value) => from + ((to - from) * (value / step - first)) / (last - first) };
}

const tickText = (value) => (value && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e5) ? value.toExponential() : String(value));

function rows(chart, series, width) {
  const height = ROW * series.length + 24;
  const x = axis(series.flatMap(([arm, [point]]) => [...point.slice(1), ...(chart.seeds[arm] ?? [])]), 18, width - 18);
  const parts = x.ticks.flatMap((tick) => [
    path([[x.at(tick), 0], [x.at(tick), height - 20]], { class: "grid" }),
    label(x.at(tick), height - 5, "middle", tickText(tick)),
  ]);
  series.forEach(([arm, [[, value, ...range]]], row) => {
    const [y, name, room] = [ROW * row + 24, Array.from(data.arms[arm]), Math.floor(width / 9) - 8];
    if (name.length > room) name.splice(room / 2, name.length - room, "\u2026"); // arms tend to differ at one end
    parts.push(label(0, y - 10, "start", `${name.join("")}: ${value.toFixed(3)}`));
    if (range.length) parts.push(path(range.map((end) => [x.at(end), y]), { stroke: colourOf(arm), "stroke-width": 2 }));
    for (const seed of chart.seeds[arm] ?? []) parts.push(path([[x.at(seed), y - 6], [x.at(seed), y + 6]], { class: "seed" }));
    parts.push(marker(arm, x.at(value), y));
  });
  return { height, parts };
}

function curves(chart, series, width, neighbours) {
  const [height, left, right, isByK] = [230, 50, width - 14, chart.kind === "pass_at_k"];
  const points = series.flatMap(([, some]) => some);
  const y = axis((isByK ? neighbours : points).flatMap((point) => point.slice(1)), height - 38, 10); // Charts of pass@k share an axis.
  const ks = [...new Set(points.map(([k]) => k))];
  const byK = { ticks: ks, at: (k, shift = 0) => left + ((right - left) * (ks.indexOf(k) + 0.5 + shift)) / ks.length };
  const x = isByK ? byK : axis(points.map(([step]) => step), left, right, 1);
  const parts = [
    ...y.ticks.flatMap((tick) => [
      path([[left, y.at(tick)], [right, y.at(tick)]], { class: "grid" }),
      label(left - 4, y.at(tick) + 4, "end", tickText(tick)),
    ]),
    ...x.ticks.map((tick) => label(x.at(tick), height - 20, "middle", tick)),
    label((left + right) / 2, height - 4, "middle", data.x_axes[chart.kind]),
  ];
  const targets = []; // Only real points have a tooltip, and they lie above all the lines.
  series.forEach(([arm, some], place) => {
    const share = (place + 0.5) / series.length;
    const at = (point, part) => [x.at(point[0], 0.8 * (share - 0.5)), y.at(point[part] ?? point[1])];
    const [lows, highs] = [2, 3].map((end) => some.map((point) => at(point, end)));
    const ranges = isByK
      ? lows.map((low, n) => path([low, highs[n]], { stroke: colourOf(arm) }))
      : [path([...lows, ...highs.reverse()], { fill: colourOf(arm), "fill-opacity": 0.15 })];
    parts.push(...ranges, path(some.map((point) => at(point, 1)), stroke(arm)));
    // Each arm's markers fall elsewhere on its curve, so that tied curves all show.
    const marked = isByK || some.length < 2 ? some : [0, 1].map((half) => along(some, (half + share) / 2));
    parts.push(...marked.map((point) => marker(arm, ...at(point, 1))));
    for (const point of some) {
      const [cx, cy] = at(point, 1);
      const tip = `${data.arms[arm]}, ${data.x_axes[chart.kind]} ${+point[0].toPrecision(7)}: ${+point[1].toPrecision(5)}`;
      targets.push(shape("circle", { class: "point", cx, cy, r: 5 }, shape("title", {}, tip)));
    }
  });
  return { height, parts: [...parts, ...targets] };
}

function along(points, share) {
  const place = share * (points.length - 1);
  const [before, after] = [points[Math.floor(place)], points[Math.ceil(place)]];
  return [0, 1].map((part) => before[part] + (place % 1) * (after[part] - before[part]));
}

function draw(section, charts) {
  const holder = document.querySelector(`#${section} .charts`);
  if (!holder) return;
  holder.replaceChildren(...charts.map((chart) => element("figure", "", element("figcaption", "", chart.title))));
  const width = holder.firstChild?.clientWidth;
  const shown = (chart) => Object.entries(chart.series).map(([arm, points]) => [Number(arm), points]).filter(([arm]) => !hidden.has(arm));
  const allPoints = charts.flatMap(shown).flatMap(([, points]) => points);
  charts.forEach((chart, n) => {
    const series = shown(chart);
    if (!series.length) return;
    const { height, parts } = (chart.kind === "rows" ? rows : curves)(chart, series, width, allPoints);
    holder.children[n].append(shape("svg", { width, height, role: "img", "aria-label": chart.title }, ...parts));
  });
}

function drawCharts() {
  for (const section of ["pass_at_k", "rounds", "legibility"]) draw(section, data.benchmarks[control("charted")]?.[section] ?? []);
  draw("fractions", againstBaseline().fractions[control("charted")] ?? []);
  draw("training", (control("metric") ? [control("metric")] : data.usual_metrics).flatMap((key) => data.metrics[key] ?? []));
  for (const button of document.querySelectorAll(".legend button")) button.ariaPressed = String(!hidden.has(Number(button.value)));
}

for (const legend of document.querySelectorAll(".legend")) {
  data.arms.forEach((name, arm) => {
    const sample = shape("svg", { width: 30, height: 12, "aria-hidden": true }, path([[0, 6], [30, 6]], stroke(arm)), marker(arm, 15, 6));
    const button = Object.assign(element("button", "", sample, name), { value: arm });
    button.addEventListener("click", () => {
      if (!hidden.delete(arm)) hidden.add(arm);
      drawCharts();
    });
    legend.append(button);
  });
}
views.push(drawCharts);
addEventListener("resize", drawCharts);
