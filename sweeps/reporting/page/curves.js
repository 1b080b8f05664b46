// Learning curves.

const MOST_GREY_POINTS = 8000;
const curveMetric = control("curve-metric", data.curves.includes(data.metric) ? data.metric : data.curves[0], data.curves.map((name) => [name, name]));
const withTraining = control("curve-training", true);

function trainingTwin(name) {
  const twin = name.replace(/^(val|valid|validation|eval|dev|test)(?=[_/.])/, "train");
  return twin !== name && data.curves.includes(twin) ? twin : null;
}

// Many curves as one trace, with a gap after each.
function curveTrace(group, name, every = 1) {
  const trace = { x: [], y: [], customdata: [], text: [], hovertemplate: `%{text}<br>${label(data.unit).replaceAll("%", "&#37;")} %{x}: %{y}<extra></extra>` };
  const add = (x, y, trial) => [trace.x.push(x), trace.y.push(y), trace.customdata.push(trial.id), trace.text.push(trial.shownAs)];
  for (const trial of group) {
    trial.shownAs ??= `${label(title(trial), 60)} ${trial.status}`;
    const values = trial.curves[data.curves.indexOf(name)];
    values.forEach((value, at) => known(value) && (at % every === 0 || at === values.length - 1) && add(trial.epochs[at], value, trial));
    add(null, null, trial);
  }
  return trace;
}

function curvesPlot(highlighted, others, name, twin) {
  const every = 1 + Math.floor(others.reduce((sum, trial) => sum + trial.epochs.length, 0) / MOST_GREY_POINTS);
  const faint = { name: "others", legendgroup: "others", line: { color: theme("faint"), width: 1 }, marker: { color: theme("faint"), size: 4 } };
  const traces = [
    { ...curveTrace(others, name, every), ...faint, mode: "lines" },
    { ...curveTrace(others.filter((trial) => trial.epochs.length === 1), name), ...faint, mode: "markers", showlegend: false },
  ];
  for (const [index, trial] of [...highlighted.entries()].reverse()) {
    const colour = trial.baseline ? theme("text") : LEADERS[index % LEADERS.length];
    const own = { name: label(title(trial), 60), legendgroup: trial.id };
    const trace = curveTrace([trial], name);
    if (twin) traces.push({ ...curveTrace([trial], twin), ...own, showlegend: false, mode: trial.epochs.length > 1 ? "lines" : "markers", marker: { color: colour, symbol: "circle-open", size: 7 }, line: { color: colour, dash: "dot", width: 1.5 } });
    const paused = trace.x.map((epoch) => trial.pauses.includes(epoch));
    const marker = { symbol: paused.map((each) => (each ? "square-open" : "circle")), size: paused.map((each) => (each ? 11 : trace.x.length > 60 ? 0 : 5)), opacity: 1, line: { width: paused.map((each) => (each ? 2 : 0)) } };
    traces.push({ ...trace, ...own, mode: "lines+markers", line: { color: colour }, marker });
  }
  const values = traces.flatMap((trace) => trace.y);
  const log = !(name === data.metric && data.maximize) && isWideApart(values);
  const short = [...highlighted, ...others].every((trial) => trial.epochs.every((each) => Number.isInteger(each) && each <= 12));
  const xaxis = { title: { text: label(data.unit, 60) }, ...(short ? { dtick: 1 } : {}) };
  const remarks = [
    twin && `Dotted lines are ${twin}.`,
    highlighted.some((trial) => trial.pauses.length) && "A square marks a pause.",
    (every > 1 || data.thinned > 1) && "Long curves are thinned; epochs.csv has them whole.",
  ];
  return {
    remarks: remarks.filter(Boolean),
    traces: traces.filter((trace) => trace.x.length),
    layout: { height: 380, xaxis, yaxis: axisOf({ name, log }, values), legend: { traceorder: "reversed" } },
  };
}

plotIn($("curves"), () => {
  const name = curveMetric();
  const drawable = (trial) => trial.curves[data.curves.indexOf(name)]?.some(known);
  const twin = name && trainingTwin(name);
  $("curve-training").parentElement.hidden = !twin;
  const [group, chosen] = [shown.filter(drawable), picked().filter(drawable)];
  if (!group.length && !chosen.length) return { caption: "No trial shown has finished an epoch." };
  const highlighted = chosen.length ? chosen : distinct([...group.slice(0, hasWinner ? 4 : 0), ...group.filter((trial) => trial.baseline)]);
  const others = group.filter((trial) => !highlighted.includes(trial));
  const plot = curvesPlot(highlighted, evenSample(others, MOST_LINES), name, withTraining() && twin);
  const opening = `${chosen.length ? "The picked trials are in colour. " : hasWinner ? "The leaders are in colour. " : ""}Point at a curve for its name, and click to open it.${sampled(others)}`;
  return { ...plot, caption: [opening, ...plot.remarks].join(" ") };
});

// The picture at the top, whatever the filters.
if ($("winner-curve")) {
  plotIn($("winner-curve"), () => {
    const [own, others] = [true, false].map((side) => trials.filter((trial) => trial.epochs.length && (trial.winner || trial.baseline) === side));
    const { traces, layout } = curvesPlot(own, evenSample(others, MOST_LINES / 3), data.metric, null);
    return { caption: "", traces, layout: { ...layout, height: 260 } };
  });
}
