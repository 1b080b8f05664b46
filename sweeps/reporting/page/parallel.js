// Parallel coordinates, drawn here: plotly's own kind needs WebGL.

const [TOP, BOTTOM, LEAST_GAP] = [44, 320, 110];

// From a column's values to heights, and back. Listed values are evenly spaced.
function scaleOf(column) {
  const height = (share) => BOTTOM - share * (BOTTOM - TOP);
  if (column.choices) {
    const at = (value) => height((column.choices.indexOf(value) + 0.5) / column.choices.length);
    const between = (upper, lower) => ({ among: column.choices.filter((each) => upper <= at(each) && at(each) <= lower) });
    return { at, between, ticks: column.choices.filter((_, index) => index % Math.ceil(column.choices.length / 12) === 0) };
  }
  const [warp, unwarp] = column.log ? [Math.log, Math.exp] : [Number, Number];
  let [low, high] = ends(trials.map(column.of)).map(warp);
  if (column === score && !data.maximize) [low, high] = [high, low]; // the best is on top
  const valueAt = (y) => Number(unwarp(low + ((BOTTOM - y) / (BOTTOM - TOP)) * (high - low)).toPrecision(4));
  const at = (value) => Math.min(Math.max(height(high === low ? 0.5 : (warp(value) - low) / (high - low)), TOP), BOTTOM);
  const between = (upper, lower) => {
    const bounds = [upper > TOP ? valueAt(upper) : null, lower < BOTTOM ? valueAt(lower) : null];
    return low > high ? { low: bounds[0], high: bounds[1] } : { low: bounds[1], high: bounds[0] };
  };
  return { at, between, ticks: distinct([0, 0.25, 0.5, 0.75, 1].map((share) => valueAt(height(share)))) };
}

function brushable(column, scale, x) {
  const filter = state.filters[column.key];
  const [least, most] = ends(trials.map(column.of));
  const spans = !filter ? [] : filter.among ? filter.among.map((each) => [scale.at(each) - 9, scale.at(each) + 9]) : [ends([filter.low ?? least, filter.high ?? most].map((each) => scale.at(Math.max(each, least))))];
  const band = ([upper, lower]) => element("svg:rect", { class: "brush", x: x - 9, width: 18, y: upper, height: Math.max(lower - upper, 2) });
  const grip = element("svg:rect", { class: "grip", x: x - 16, width: 32, y: TOP - 12, height: BOTTOM - TOP + 24 });
  const axis = element("svg:g", { class: "axis" }, element("svg:title", {}, column.name), element("svg:line", { x1: x, x2: x, y1: TOP, y2: BOTTOM }), spans.map(band));
  axis.append(element("svg:text", { class: "name", x, y: 20 }, clipped(column.name, 16)), ...scale.ticks.map((each) => element("svg:text", { x: x + 12, y: scale.at(each) + 4 }, clipped(text(each, 3), 13))), grip);
  grip.addEventListener("pointerdown", (down) => {
    const heightOf = (event) => event.clientY - axis.ownerSVGElement.getBoundingClientRect().top;
    const span = (event) => ends([heightOf(down), heightOf(event)]);
    let dragged = null;
    grip.setPointerCapture(down.pointerId);
    grip.onpointermove = (event) => {
      dragged?.remove();
      grip.before((dragged = band(span(event))));
    };
    grip.onpointercancel = () => update();
    grip.onpointerup = (event) => setFilter(column, span(event)[1] - span(event)[0] > 3 ? scale.between(...span(event)) : null);
  });
  return axis;
}

lazily($("parallel"), () => {
  const [frame, caption] = [".scroll", ".caption"].map((selector) => $("parallel").querySelector(selector));
  const scored = trials.filter((trial) => known(score.of(trial)));
  if (!swept.length || scored.length < 2) {
    caption.textContent = "This needs a swept parameter, and two trials with a score.";
    return frame.replaceChildren();
  }
  caption.textContent = "A line is a trial. Drag along an axis to filter, and click it to undo that. Where the blue lines bunch, that value matters." + sampled(having(score));
  const columns = [...swept.filter((each) => trials.some((trial) => known(each.of(trial)))), score];
  const gap = Math.max((frame.clientWidth - 150) / (columns.length - 1), LEAST_GAP);
  const [scales, places] = [columns.map(scaleOf), columns.map((_, index) => 60 + index * gap)];
  const stroke = (trial) =>
    columns.map((column, at) => (known(column.of(trial)) ? `${at && known(columns[at - 1].of(trial)) ? "L" : "M"}${places[at].toFixed(1)} ${scales[at].at(column.of(trial)).toFixed(1)}` : "")).join("");
  const lines = (name, group) => element("svg:path", { class: name, d: evenSample(group, group.length > MOST_LINES && name === "leaders" ? MOST_LINES / 3 : MOST_LINES).map(stroke).join(""), "data-count": group.length });
  const bestFirst = having(score).sort((a, b) => badness(a) - badness(b));
  const quarter = Math.max(Math.floor(bestFirst.length / 4), 1);
  const groups = { others: bestFirst.slice(quarter), leaders: bestFirst.slice(0, quarter), picked: picked() };
  groups.baseline = bestFirst.filter((trial) => trial.baseline);
  groups.winner = bestFirst.filter((trial) => trial.winner);
  const names = { leaders: "best quarter" };
  const drawn = Object.entries(groups).filter(([, group]) => group.length);
  const size = { width: places.at(-1) + 90, height: BOTTOM + 16, role: "img", "aria-label": "Parallel coordinates. The filters above do the same from the keyboard." };
  frame.replaceChildren(
    element("p", { class: "legend" }, drawn.map(([name]) => element("span", { class: name }, names[name] ?? name))),
    element("svg:svg", size, drawn.map(([name, group]) => lines(name, group)), columns.map((column, at) => brushable(column, scales[at], places[at]))),
  );
});
