// The plots of the whole sweep, and what the browser's own events ask for.

for (const source of document.querySelectorAll(".plot + script")) {
  lazily(source.parentElement, () => {
    const { traces, layout } = JSON.parse(source.textContent);
    draw(source.previousElementSibling, traces, layout);
  });
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update());

addEventListener("hashchange", () => update(stateInAddress()));

let width = innerWidth;
addEventListener("resize", () => innerWidth !== width && ((width = innerWidth), update()));

addEventListener("beforeprint", () => {
  document.documentElement.classList.add("printing");
  update();
  drawRanking(true);
  drawStale([...stale.keys()]);
  // A wide table shrinks, so that no number is broken across lines or cut off.
  for (const table of document.querySelectorAll("table")) table.style.zoom = Math.min(1, table.parentElement.clientWidth / table.offsetWidth) || 1;
});
addEventListener("afterprint", () => {
  document.documentElement.classList.remove("printing");
  for (const table of document.querySelectorAll("table")) table.style.zoom = "";
  update();
});

$("filter-panel").open = innerWidth > 700 && filterable.length <= 16;
update();
