// What the plots share. A plot is drawn only when it is near the screen, so that a filter answers at once.

const LEADERS = ["#e69f00", "#1f83c4", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8f63c9", "#b5a642"];
const PLAIN = LEADERS[1];
const theme = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();
const clipped = (words, longest) => (words.length > longest ? `${words.slice(0, longest - 1)}…` : words);
// plotly.js reads markup in every label.
const label = (value, longest = 24) => clipped(text(value), longest).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const title = (trial) => trial.id + (trial.baseline ? " (baseline)" : "");

// A browser takes seconds over thousands of lines or points, and a reader cannot tell them apart.
const MOST_LINES = 150;
const evenSample = (group, most) => group.filter((_, at) => at % Math.ceil(group.length / most) === 0);
const sampled = (group) => (group.length > MOST_LINES ? ` The lines are an even sample of ${group.length} trials.` : "");

// Of points that would cover each other, the last.
function onTop(group, x, y) {
  const [across, up] = [x, y].map((column) => {
    if (column.choices || group.length <= 300) return column.of;
    const place = (trial) => (column.log ? Math.log(column.of(trial)) : column.of(trial));
    const [low, high] = ends(group.map(place));
    return (trial) => Math.round((24 * (place(trial) - low)) / (high - low));
  });
  const last = new Set(new Map(group.map((trial) => [JSON.stringify([across(trial), up(trial)]), trial])).values());
  return group.filter((trial) => last.has(trial));
}

function hover(trial, ...columns) {
  const rows = distinct([score, ...columns, ...swept.slice(0, 8)]).filter((column) => known(column.of(trial)));
  return [`<b>${label(title(trial), 60)}</b> ${trial.status}`, ...rows.map((column) => `${label(column.name)} ${label(column.of(trial))}`)].join("<br>");
}

// plotly's own labels on a log axis overprint.
function logTicks(values) {
  const [low, high] = ends(values);
  const decades = Math.log10(high / low);
  if (!(decades >= 1)) return { tickformat: ".3~g", nticks: 5 };
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high) + 1; power += Math.ceil(decades / 5)) {
    for (const digit of decades < 1.7 ? [1, 2, 5] : decades < 3 ? [1, 3] : [1]) ticks.push(Number(`${digit}e${power}`));
  }
  return { tickvals: ticks, ticktext: ticks.map((each) => text(each)) };
}

const coordinate = (column, value) => (column.numeric ? value : column.choices.indexOf(value));

function axisOf(column, values) {
  const axis = { title: { text: label(column.name, 60) }, type: column.log ? "log" : "linear" };
  const [low, high] = ends(values);
  if (column.whole && !column.choices && !column.log && high - low < 10) return { ...axis, dtick: 1 };
  if (!column.choices) return column.log ? { ...axis, ...logTicks(values) } : axis;
  const range = column.numeric ? {} : { range: [-0.5, column.choices.length - 0.5] };
  return { ...axis, ...range, tickvals: column.choices.map((each) => coordinate(column, each)), ticktext: column.choices.map((each) => label(each)) };
}

function draw(node, traces, layout) {
  // On a touch screen, a swipe must scroll the page.
  const touch = matchMedia("(pointer: coarse)").matches;
  const axis = { automargin: true, title: { standoff: 10 }, gridcolor: theme("grid"), zeroline: false, exponentformat: "e", fixedrange: touch };
  const template = {
    layout: {
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: theme("text") },
      paper_bgcolor: theme("card"),
      plot_bgcolor: theme("card"),
      colorway: LEADERS.slice(1),
      margin: { l: 10, r: 14, t: 30, b: 10 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hovermode: "closest",
      hoverdistance: 40,
      dragmode: touch ? false : "zoom",
      xaxis: axis,
      yaxis: axis,
    },
  };
  node.style.height = `${layout.height ?? 320}px`;
  const first = !node.on;
  Plotly.react(node, traces, { ...layout, height: undefined, template }, { responsive: true, displayModeBar: false });
  if (!first) return;
  node.on("plotly_click", ({ points, event }) => {
    const id = markerOnTop(node, event) ?? points[0].customdata;
    if (byId.has(id)) update({ open: id });
  });
}

// plotly gives the nearest centre, which may lie beneath a large marker such as the winner's star.
function markerOnTop(node, { clientX, clientY }) {
  const covers = ({ left, right, top, bottom }) => right - left > 12 && left <= clientX && clientX <= right && top <= clientY && clientY <= bottom;
  return [...node.querySelectorAll(".scatterlayer .point")].findLast((marker) => covers(marker.getBoundingClientRect()))?.__data__?.data;
}

const stale = new Map();
const near = new Set();

function drawStale(cards) {
  for (const card of cards) {
    stale.get(card)?.();
    stale.delete(card);
    card.removeAttribute("aria-busy");
  }
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) near[isIntersecting ? "add" : "delete"](target);
    drawStale(near);
  },
  { rootMargin: "100px" },
);

function lazily(card, render) {
  watcher.observe(card);
  views.push(() => {
    stale.set(card, render);
    card.setAttribute("aria-busy", "true");
    if (near.has(card)) requestAnimationFrame(() => drawStale([card]));
  });
}

// `make` gives a caption, and traces and a layout if there is something to draw.
function plotIn(card, make) {
  const node = card.querySelector(".plot");
  lazily(card, () => {
    const { caption, traces, layout } = make();
    card.querySelector(".caption").textContent = caption;
    node.hidden = !traces;
    if (traces) draw(node, traces, layout);
  });
}
