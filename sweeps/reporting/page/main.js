// The plots of the whole sweep, and what the browser's own events ask for.

const RELOAD_SECONDS = 30;

for (const source of document.querySelectorAll(".plot + script")) {
  lazily(source.parentElement, () => {
    const { traces, layout } = JSON.parse(source.textContent);
    draw(source.previousElementSibling, traces, layout);
  });
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update());

let width = innerWidth;
addEventListener("resize", () => innerWidth !== width && ((width = innerWidth), update()));

addEventListener("beforeprint", () => {
  document.documentElement.classList.add("printing");
  update();
  drawRanking(true);
  drawStale([...stale.keys()]);
});
addEventListener("afterprint", () => {
  document.documentElement.classList.remove("printing");
  update();
});

// The file is rewritten while the sweep runs. A reader who is busy with the page is left alone.
if (data.live) {
  let timer;
  const postpone = () => {
    clearTimeout(timer);
    timer = setTimeout(() => location.reload(), RELOAD_SECONDS * 1000);
  };
  for (const name of ["pointermove", "keydown", "wheel"]) addEventListener(name, postpone, { passive: true });
  postpone();
}

$("filter-panel").open = innerWidth > 700 && filterable.length <= 16;
update();
