// Find, filter and sort the list, and open a subject's view. It reads the page and writes only text.
document.documentElement.classList.add("scripted");
const all = (selector) => [...document.querySelectorAll(selector)];
const byScore = all("#list tbody tr");
const headings = all("#list th");
const search = document.querySelector("#filters input");
const linkOf = (row) => row.querySelector("a");
const viewId = (row) => linkOf(row).getAttribute("href").slice(1);
// A cell's small note is no part of its value.
const valueOf = (row, column) => (row.cells[column].firstChild?.textContent ?? "").trim();
let openRow = null;

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const chosen = all("#filters select").filter((select) => select.value);
  for (const row of byScore) {
    const text = [...row.querySelectorAll(".text")].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word))
      || chosen.some((select) => valueOf(row, select.dataset.column) !== select.value.trim());
  }
  const shown = byScore.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = shown < byScore.length ? `${shown.toLocaleString("en")} of ` : "";
}

function sort(heading) {
  const isNumber = heading.matches(".number");
  const earlier = heading.getAttribute("aria-sort");
  const descending = earlier ? earlier === "ascending" : isNumber;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = isNumber ? (a, b) => parseFloat(a) - parseFloat(b) : collator.compare;
  const keyed = byScore.map((row) => [valueOf(row, heading.cellIndex), row]);
  if (isNumber && !descending) keyed.reverse();  // Figures that round alike follow the score.
  keyed.sort(([a], [b]) => (descending ? compare(b, a) : compare(a, b)));
  byScore[0].parentNode.append(...keyed.map(([, row]) => row));
  for (const each of headings) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

// The row before or after the open one, in the list as it is now sorted and filtered.
function neighbour(rel) {
  const step = rel === "next" ? "nextElementSibling" : "previousElementSibling";
  let row = openRow[step];
  while (row?.hidden) row = row[step];
  return row;
}

function show(row, rel) {
  if (!row) return;
  document.querySelector("dialog[open]")?.close();
  openRow = row;
  linkOf(row).focus();  // A dialog gives the focus back to whatever had it.
  const view = document.getElementById(viewId(row));
  for (const link of view.querySelectorAll("[rel]")) link.setAttribute("aria-disabled", !neighbour(link.rel));
  view.tabIndex = -1;
  view.showModal();
  (view.querySelector(`[rel=${rel}]`) ?? view).focus();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest("a"), view = target.closest("dialog"), row = target.closest("#list tbody tr");
  // In a notebook's frame, following a link within the page would load the notebook instead.
  if (link) event.preventDefault();
  if (target.matches("[data-print]")) print();
  else if (target.closest("#list th")) sort(target.closest("th"));
  else if (row && (link || getSelection().isCollapsed)) show(row);
  else if (link?.rel) show(neighbour(link.rel), link.rel);
  else if (link && view) view.close();
  else if (link) {
    const section = document.querySelector(link.getAttribute("href"));
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  }
});

document.addEventListener("keydown", (event) => {
  const rel = { ArrowLeft: "prev", ArrowRight: "next" }[event.key];
  if (rel && !event.altKey && !event.metaKey && document.querySelector("dialog[open]")) show(neighbour(rel), rel);
  if (event.key === "Enter" && event.target === search) {
    event.preventDefault();
    show(document.querySelector("#list tbody tr:not([hidden])"));
  }
});

for (const heading of headings) {
  const button = document.createElement("button");
  button.textContent = heading.textContent;
  heading.replaceChildren(button);
  if (button.textContent === "Score") heading.setAttribute("aria-sort", "descending");
}
document.getElementById("filters")?.addEventListener("input", filter);
const showAddressed = () => show(byScore.find((row) => `#${viewId(row)}` === location.hash));
addEventListener("hashchange", showAddressed);
showAddressed();
