// The tables' differences from the chosen baseline, the order of their rows, and their layout on a narrow screen.
const armTables = [...document.querySelectorAll("table.arms")].map((table) => ({ table, rows: [...table.tBodies[0].rows] }));
const againstBaseline = () => data.baselines[control("baseline")] ?? { differences: {}, conclusions: [], fractions: {} };

function showDifferences() {
  const { differences, conclusions } = againstBaseline();
  for (const holder of document.querySelectorAll(".paired")) {
    const [size, verdict] = differences[holder.dataset.place] ?? [];
    holder.replaceChildren(...(verdict ? [element("span", "figure difference", size), " ", element("span", `badge ${verdict}`, verdict)] : []));
  }
  for (const { rows } of armTables) {
    for (const row of rows) {
      const mark = row.querySelector(".baseline");
      mark.textContent = rows[1] && row.dataset.arm === control("baseline") ? `baseline${mark.nextSibling ? ", " : ""}` : "";
    }
  }
  document.getElementById("conclusions")?.replaceChildren(...conclusions.map((sentence) => element("li", "conclusion", sentence)));
}

// A table's order is the number of its column, which is negative for ascending order. Without one, the arms are as they came.
function sortTables() {
  armTables.forEach(({ table, rows }, number) => {
    const order = Number(chosen(`sort${number}`)) || 0;
    const column = Math.abs(order);
    const value = (row) => Math.sign(order) * parseFloat(row.cells[column]?.dataset.value);
    const rank = (row) => (Number.isNaN(value(row)) ? -Number.MAX_VALUE : value(row)); // A row without a figure goes last.
    table.tBodies[0].append(...(order ? [...rows].sort((a, b) => rank(b) - rank(a)) : rows));
    [...table.tHead.rows[0].cells].forEach((heading, place) => {
      heading.ariaSort = order && place === column ? (order > 0 ? "descending" : "ascending") : null;
      heading.firstChild.onclick = () => choose({ [`sort${number}`]: order === place ? -place : place });
    });
  });
}

function fitTables() {
  const holders = [...document.querySelectorAll(".table")];
  for (const holder of holders) holder.classList.remove("stacked");
  const tooWide = holders.filter((holder) => holder.firstChild.offsetWidth > holder.clientWidth);
  for (const holder of tooWide) holder.classList.add("stacked");
}

views.push(showDifferences, sortTables, fitTables);
addEventListener("resize", fitTables);
addEventListener("toggle", fitTables, true);
