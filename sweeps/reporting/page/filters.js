// The filters' own controls. Brushing sets the same filters.

function choiceFilter(column) {
  return column.choices.map((choice) => {
    const among = () => state.filters[column.key]?.among ?? [];
    const change = () => setFilter(column, { among: box.checked ? [...among(), choice] : among().filter((each) => each !== choice) });
    const box = element("input", { type: "checkbox", change });
    views.push(() => (box.checked = among().includes(choice)));
    return element("label", { class: "chip" }, box, clipped(text(choice), 40));
  });
}

function rangeFilter(column) {
  const extremes = ends(trials.map(column.of));
  return ["low", "high"].map((end, index) => {
    const input = () => setFilter(column, { ...state.filters[column.key], [end]: box.value === "" ? null : box.valueAsNumber });
    const name = `${index ? "highest" : "lowest"} ${column.name}`;
    const box = element("input", { type: "number", step: "any", placeholder: `${index ? "to" : "from"} ${text(extremes[index], 3)}`, "aria-label": name, input });
    views.push(() => box !== document.activeElement && (box.value = state.filters[column.key]?.[end] ?? ""));
    return box;
  });
}

for (const column of filterable.filter((each) => trials.some((trial) => known(each.of(trial))))) {
  $("filters").append(element("fieldset", {}, element("legend", {}, column.name), column.choices ? choiceFilter(column) : rangeFilter(column)));
}

function describeFilter([key, { among, low, high }]) {
  const range = [known(low) && `from ${text(low)}`, known(high) && `to ${text(high)}`].filter(Boolean).join(" ");
  return `${byKey.get(key)?.name} ${among ? among.map((each) => text(each)).join(" or ") : range}`;
}

$("search").addEventListener("input", () => update({ search: $("search").value }));
$("clear").addEventListener("click", () => update({ filters: {}, search: "" }));
views.push(() => {
  const active = [...Object.entries(state.filters).map(describeFilter), ...(state.search ? [`with “${state.search}”`] : [])];
  $("search").value = state.search;
  $("filtered").hidden = !active.length;
  $("count").textContent = `${shown.length} of ${trials.length} trials: ${active.join("; ")}`;
});
