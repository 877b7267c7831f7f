"use strict";

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.getAttribute("aria-sort") === "descending" ? 1 : -1;
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyed = Array.from(body.rows, (row) => {
    const cell = row.cells[header.cellIndex];
    return [cell.dataset.value === undefined ? cell.textContent : Number(cell.dataset.value), row];
  });
  keyed.sort(([a], [b]) => sign * ((a > b) - (a < b)));
  const sorted = document.createDocumentFragment();
  for (const [, row] of keyed) sorted.append(row);
  body.append(sorted);
}

for (const header of document.querySelectorAll(".sortable th")) {
  header.addEventListener("click", () => sortBy(header));
}

document.getElementById("filter")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of document.querySelectorAll("#nodes tbody tr")) {
    const names = Array.from(row.cells).slice(1, 4).map((cell) => cell.textContent);
    row.hidden = !names.join(" ").toLowerCase().includes(wanted);
  }
});

for (const link of document.querySelectorAll("a.fault")) {
  link.addEventListener("click", () => {
    document.querySelector(link.getAttribute("href")).open = true;
  });
}
