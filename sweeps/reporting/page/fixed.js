// The plots that come ready-made with a page, and drawing anew when its colours or its width change.

for (const source of document.querySelectorAll(".plot + script")) {
  lazily(source.parentElement, () => {
    const { traces, layout } = JSON.parse(source.textContent);
    draw(source.previousElementSibling, traces, layout);
  });
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update());

let width = innerWidth;
addEventListener("resize", () => innerWidth !== width && ((width = innerWidth), update()));
