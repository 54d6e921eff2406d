// A slider shows one row of its section's table, which stands in for it in print and without scripts.
for (const section of document.querySelectorAll(".slider")) {
  const live = section.querySelector(".live");
  const input = live.querySelector("input");
  const stops = section.querySelectorAll(".stops tbody tr");

  const show = () => {
    const stop = stops[input.valueAsNumber];
    const figures = stop.querySelectorAll("td");
    live.querySelector(".factor").textContent = stop.querySelector(".factor").textContent;
    live.querySelectorAll("dd").forEach((tile, at) => {
      tile.textContent = figures[at].textContent;
    });
    input.setAttribute("aria-valuetext", stop.querySelector("th").textContent);
  };

  input.addEventListener("input", show);
  show();
  live.hidden = false;
}
