// Sorting and filtering of the tables that a page holds whole.

const collator = new Intl.Collator(undefined, { numeric: true });

function sortKey(cell) {
  const value = cell.dataset.value;
  if (value !== undefined) return Number(value.replace("inf", "Infinity"));
  return cell.querySelector(".odd") || !cell.textContent ? null : cell.textContent;
}

function sortBy(heading, direction) {
  const table = heading.closest("table");
  const sign = direction === "ascending" ? 1 : -1;
  const keyed = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[heading.cellIndex]), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null); // last, either way
    return sign * (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
  });
  table.tBodies[0].append(...keyed.map(([, row]) => row));
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction);
}

// A file's report has no server to ask, so its links narrow the worst rows: #rows?label=rose.
function wantedIn(panel) {
  const [id, query] = location.hash.slice(1).split("?");
  return new URLSearchParams(id === panel.id ? query : "");
}

function sieve(panel) {
  const text = panel.querySelector(".sieve")?.value.toLowerCase() ?? "";
  const wanted = wantedIn(panel);
  const conditions = [...panel.querySelectorAll("thead th")]
    .map((heading) => [heading, wanted.getAll(heading.textContent)])
    .filter(([, texts]) => texts.length);
  let shown = 0;
  for (const row of panel.querySelectorAll("tbody tr")) {
    const fits = ([heading, texts]) => texts.includes(row.cells[heading.cellIndex].textContent);
    const named = [...row.cells].some(
      (cell) => (!cell.cellIndex || !cell.dataset.value) && cell.textContent.toLowerCase().includes(text),
    );
    row.hidden = !(named && conditions.every(fits));
    shown += !row.hidden;
  }
  const status = panel.querySelector(".narrowed");
  const words = conditions.map(([heading, texts]) => `${heading.textContent} ${texts.join(" or ")}`);
  const all = Object.assign(document.createElement("a"), { href: `#${panel.id}`, textContent: "Show all" });
  status.replaceChildren(...(words.length ? [`${shown} of these have ${words.join(" and ")}. `, all] : ["Nothing fits the filter."]));
  status.hidden = !words.length && shown > 0;
}

function followHash() {
  const panel = document.getElementById("rows");
  if (!panel?.querySelector("table")) return;
  sieve(panel);
  if (wantedIn(panel).size) panel.querySelector(".scroll").focus({ preventScroll: true });
  if (wantedIn(panel).size) panel.scrollIntoView();
}

const chosenOrders = new Map(); // by panel, so that a refresh keeps them

document.addEventListener("click", ({ target }) => {
  const heading = target.closest(".sortable thead button")?.parentElement;
  if (!heading) return;
  const direction = heading.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
  chosenOrders.set(heading.closest(".panel").id, [heading.cellIndex, direction]);
  sortBy(heading, direction);
});
document.addEventListener("input", ({ target }) => {
  if (target.matches(".sieve")) sieve(target.closest(".panel"));
});
document.addEventListener("lossd:replaced", () => {
  for (const [id, [column, direction]] of chosenOrders) {
    const heading = document.getElementById(id)?.querySelectorAll("thead th")[column];
    if (heading) sortBy(heading, direction);
  }
  for (const input of document.querySelectorAll(".sieve")) if (input.value) sieve(input.closest(".panel"));
});
addEventListener("hashchange", followHash);
followHash();
