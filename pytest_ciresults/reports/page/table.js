// The table of cases of both pages: search, filters, sorting and pages. A page's `listing` says what it holds.
// Each item has a `test` and a `leg`, and the second column is its name.
const PAGE_SIZE = 50;
const natural = new Intl.Collator("en", { numeric: true }).compare;
const { items, columns } = listing;
const filters = { ...listing.filters, leg: (item) => [item.leg.name] };
const table = { column: columns[0], direction: 1, sorted: [], matching: [], page: 0, only: null };
const rows = byId("cases").tBodies[0];

function sortCases() {
  const { key, text } = table.column;
  const compare = key ? (a, b) => key(a) - key(b) : (a, b) => natural(text(a), text(b));
  table.sorted = [...items].sort((a, b) => table.direction * compare(a, b) || listing.breakTie(a, b));
  for (const column of columns) {
    column.header.setAttribute("aria-sort", column !== table.column ? "none" : table.direction > 0 ? "ascending" : "descending");
  }
}

const searchable = (item) => (item.searchable ??= [item.test, item.leg.name, ...listing.words(item)].join("\n").toLowerCase());

function filterCases() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = Object.entries(filters).map(([id, values]) => [byId(id).value, values]).filter(([value]) => value);
  picked.matches = (item) =>
    (table.only?.has(item) ?? true) && chosen.every(([value, values]) => values(item).includes(value)) && words.every((word) => searchable(item).includes(word));
  table.matching = table.sorted.filter(picked.matches);
  if (picked.case && !picked.matches(picked.case)) picked.case = null;
  byId("clear").disabled = !(table.only || words.length || chosen.length);
  showPage(Math.floor(Math.max(table.matching.indexOf(picked.case), 0) / PAGE_SIZE));
  byId("notice").hidden = true;
  listing.onFilter?.();
  keepInAddress();
}

function drawCell(column, item) {
  const cell = element("td", { className: column.isNumber ? "number" : (column.style?.(item) ?? "") }, (column.draw ?? column.text)(item));
  if (column.isNumber && cell.textContent) cell.dataset.label = column.title.toLowerCase(); // a phone shows no columns
  return cell;
}

function drawRow(item) {
  const isChosen = item === picked.case;
  const cells = columns.map((column) => drawCell(column, item));
  const name = element("button", { className: "name", onclick: () => choose(isChosen ? null : item) }, item.test);
  name.setAttribute("aria-expanded", isChosen);
  cells[1].replaceChildren(name, ...(isChosen ? listing.inFull(item) : listing.briefly(item)).filter(Boolean));
  return element("tr", { item, className: isChosen ? "chosen" : "", onmouseenter: () => listing.onPoint?.(item), onmouseleave: () => listing.onPoint?.(null) }, ...cells);
}

function showPage(page) {
  const [first, total] = [page * PAGE_SIZE, table.matching.length];
  const last = Math.min(first + PAGE_SIZE, total);
  table.page = page;
  rows.replaceChildren(...table.matching.slice(first, last).map(drawRow));
  byId("shown").textContent = total ? `${first + 1} to ${last} of ${total}` : "No case matches.";
  byId("previous").disabled = page === 0;
  byId("next").disabled = last === total;
}

function focusRow(item) {
  const row = [...rows.children].find((each) => each.item === item);
  row?.querySelector(".name").focus({ preventScroll: true });
  row?.scrollIntoView({ block: "nearest" });
  for (const log of row?.querySelectorAll(".log pre") ?? []) log.scrollTop = log.scrollHeight;
}

function pointAtRows(pointed) {
  for (const row of rows.children) row.classList.toggle("pointed", pointed.includes(row.item));
}

function clearFilters() {
  for (const id of ["search", ...Object.keys(filters)]) byId(id).value = "";
  table.only = null;
}

function choose(item) {
  const before = picked.case;
  if (item && !picked.matches(item)) clearFilters();
  picked.case = item;
  const page = table.page;
  filterCases();
  if (!item) showPage(page);
  focusRow(item ?? before);
}

function listOnly(chosen) {
  clearFilters();
  table.only = new Set(chosen);
  filterCases();
  focusRow(table.matching[0]);
}

for (const column of columns) {
  const sortByIt = () => {
    table.direction = column === table.column ? -table.direction : column.isNumber && !column.ascends ? -1 : 1;
    table.column = column;
    sortCases();
    filterCases();
  };
  column.header = element("th", { className: column.isNumber ? "number" : "" }, element("button", { onclick: sortByIt }, column.title));
  byId("cases").tHead.rows[0].append(column.header);
}
for (const [id, values] of Object.entries(filters)) {
  const options = id === "leg" ? legs.map((leg) => leg.name) : [...new Set(items.flatMap(values))].filter(Boolean).sort(natural);
  const named = [...byId(id).options].map(({ value }) => value);
  byId(id).append(...options.filter((value) => !named.includes(value)).map((value) => element("option", { value }, value)));
  byId(id).onchange = filterCases;
}
byId("search").oninput = filterCases;
byId("clear").onclick = () => {
  clearFilters();
  filterCases();
  byId("search").focus();
};
for (const [id, step] of Object.entries({ previous: -1, next: 1 })) {
  byId(id).onclick = () => {
    showPage(table.page + step);
    focusRow(rows.firstChild.item);
  };
}
