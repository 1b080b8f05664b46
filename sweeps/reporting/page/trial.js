// One trial, in a dialog.

function copyButton(heading, words) {
  const click = async ({ target }) => {
    getSelection().selectAllChildren(target.closest("section").querySelector("pre")); // to copy by hand, if this is refused
    await navigator.clipboard?.writeText(words).then(() => (target.textContent = "Copied"), () => {});
  };
  return element("button", { click, "aria-label": `Copy ${heading.toLowerCase()}` }, "Copy");
}

const linked = (words) => words.split(/\b(t\d{4,})\b/).map((part) => (byId.has(part) ? opener(byId.get(part)) : part));
for (const node of document.querySelectorAll(".linked")) node.replaceChildren(...linked(node.textContent));

function trialSections(trial) {
  const pairs = (rows) => element("dl", {}, rows.filter(([, value]) => known(value) && value !== "").flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, String(value))]));
  const section = (heading, ...content) => element("section", {}, element("h3", {}, heading), content);
  const code = (words) => element("pre", { tabindex: 0 }, words);
  const runRow = (run) => element("tr", {}, [run.id, run.kind, run.status, text(run.score)].map((each) => element("td", {}, each)));
  const placeLine = (place, index) => `${data.unit} ${trial.epochs[index]}: ${text(trial.curves[data.curves.indexOf(data.metric)][index], 6)} from ${place}`;
  const timing = [["epochs", progress(trial)], ["seconds", text(trial.seconds)], ["of which", trial.time], ["workers", trial.workers.join(", ")]];
  const copyable = (heading, words) => element("section", {}, element("div", { class: "heading" }, element("h3", {}, heading), copyButton(heading, words)), code(words));
  return [
    element("p", { id: "fate" }, linked(trial.fate)),
    element(
      "div",
      { class: "columns" },
      section("Settings", pairs([...settings.map((column) => [column.name, column.of(trial)]), ...data.fixed])),
      known(trial.bestEpoch) && section(trial.means > 1 ? `Means of ${trial.means} runs` : `At ${trial.scoredAt}`, pairs(metrics.map((column) => [column.name, text(column.of(trial), 6)]))),
      section(trial.means > 1 ? "Time of the first run" : "Time", pairs([...timing, [`paused after ${data.unit}`, trial.pauses.join(", ")]])),
    ),
    trial.error && section("Error", code(trial.error)),
    trial.epochs.length > 0 && section("Curve", element("p", { class: "caption" }), element("div", { class: "plot" })),
    trial.origin && section("Where the values came from", element("p", {}, trial.origin), element("details", {}, element("summary", {}, "Each value"), code(trial.places.map(placeLine).join("\n")))),
    trial.runs.length > 0 && section("Runs", element("div", { class: "scroll" }, element("table", { id: "runs" }, trial.runs.map(runRow)))),
    section("The end of its log", trial.log ? code(trial.log) : element("p", {}, known(trial.log) ? "It printed nothing." : `See ${data.logs}/${trial.id}.log`)),
    trial.yaml && copyable("As YAML", trial.yaml),
    trial.command ? copyable("As a command", trial.command) : trial.replay && section("As a command", code(`sweeps report ${data.results} --command ${trial.id}`)),
    section("To train it again", trial.replay ? code(trial.replay) : element("p", {}, "Call run_sweep with the same functions and these settings.")),
  ].filter(Boolean);
}

function drawTrial(trial, node) {
  const name = trial.curves[data.curves.indexOf(curveMetric())].some(known) ? curveMetric() : data.metric;
  const { traces, layout, remarks } = curvesPlot([trial], [], name, trainingTwin(name));
  const runs = name === data.metric ? trial.runs.slice(1) : [];
  const others = runs.map((run) => ({ x: run.epochs, y: run.curves[0], name: label(run.id, 60), mode: "lines+markers", line: { width: 1 }, marker: { size: 4 } }));
  node.previousSibling.textContent = remarks.join(" ");
  draw(node, [...others, ...traces], { ...layout, height: 300 + 15 * runs.length });
}

let opened = null;
views.push(() => {
  const [dialog, trial] = [$("trial"), byId.get(state.open) ?? null];
  if (trial === opened) return;
  opened = trial;
  for (const old of dialog.querySelectorAll(".plot")) Plotly.purge(old);
  if (!trial) return dialog.close();
  $("trial-title").textContent = `${trial.id}: ${[trial.status, ...tags(trial)].join(", ")}`;
  $("trial-body").replaceChildren(...trialSections(trial));
  if (!dialog.open) dialog.showModal();
  for (const node of dialog.querySelectorAll(".plot")) drawTrial(trial, node);
});

$("trial").addEventListener("close", () => {
  const id = state.open;
  update({ open: null });
  if (document.activeElement === document.body) $("ranking").querySelector(`button[data-trial="${CSS.escape(id)}"]`)?.focus({ preventScroll: true });
});
$("trial").addEventListener("click", ({ target }) => target === $("trial") && target.close());
$("close").addEventListener("click", () => $("trial").close());
