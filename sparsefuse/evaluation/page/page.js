function makeSortable(table) {
  const body = table.tBodies[0];
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.addEventListener("click", () => {
      const opposite = { ascending: "descending", descending: "ascending" };
      const order = opposite[heading.ariaSort] ?? heading.dataset.best;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.ariaSort = order;
      const value = (cell) => Number(cell.dataset.value?.replace("inf", "Infinity"));
      // What is undefined or unranked goes last in either order.
      const tier = (cell) => (column && isNaN(value(cell)) ? 2 : +cell.matches(".unranked"));
      const rows = [...body.rows].sort((upper, lower) => {
        const [a, b] = [upper.cells[column], lower.cells[column]];
        const difference = column ? value(a) - value(b) : a.textContent.localeCompare(b.textContent);
        return tier(a) - tier(b) || (order === "ascending" ? difference : -difference) || 0;
      });
      body.append(...rows);
    });
  });
}

// Positions are fractions of a view's size, so that views of any size show the same region.
function linkZoom(scene) {
  const slider = scene.querySelector(".zoom");
  let [zoom, x, y] = [1, 0, 0];
  function move(newX, newY) {
    [x, y] = [newX, newY].map((offset) => Math.min(0, Math.max(1 - zoom, offset)));
    Object.entries({ zoom, x, y }).forEach(([name, value]) => scene.style.setProperty("--" + name, value));
    scene.classList.toggle("zoomed", zoom > 1);
  }
  function zoomTo(level, atX, atY) {
    slider.value = level;
    const growth = 2 ** slider.value / zoom;
    zoom = 2 ** slider.value;
    move(atX - (atX - x) * growth, atY - (atY - y) * growth);
  }
  slider.addEventListener("input", () => zoomTo(slider.value, 0.5, 0.5));
  for (const view of scene.querySelectorAll(".view")) {
    const place = (event) => {
      const box = view.getBoundingClientRect();
      return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    };
    let grabbed;
    view.addEventListener("dblclick", (event) => {
      zoomTo(Math.log2(zoom) + (event.shiftKey ? -1 : 1), ...place(event));
    });
    view.addEventListener("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoomTo(Math.log2(zoom) - event.deltaY / 200, ...place(event));
    }, { passive: false });
    view.addEventListener("pointerdown", (event) => {
      view.setPointerCapture(event.pointerId);
      grabbed = [place(event)[0] - x, place(event)[1] - y];
    });
    view.addEventListener("pointermove", (event) => {
      if (view.hasPointerCapture(event.pointerId)) move(place(event)[0] - grabbed[0], place(event)[1] - grabbed[1]);
    });
  }
}

function makeWipe(scene) {
  const wipe = scene.querySelector(".wipe");
  const pictures = [...scene.querySelectorAll(".panels img")];
  const [right, left] = wipe.querySelectorAll("img");
  wipe.querySelectorAll("select").forEach((select, isRight) => {
    select.append(...pictures.map((picture) => new Option(picture.alt, picture.src)));
    select.selectedIndex = isRight ? pictures.length - 1 : 0;
    const show = () => ((isRight ? right : left).src = select.value);
    select.addEventListener("change", show);
    show();
  });
  wipe.querySelector("input").addEventListener("input", (event) => {
    wipe.style.setProperty("--wipe", event.target.value + "%");
  });
}

document.querySelectorAll("table").forEach(makeSortable);
document.querySelectorAll("section").forEach((scene) => {
  linkZoom(scene);
  makeWipe(scene);
});
