// The table of cases: search, filters, sorting and pages. Failures come first until a column is chosen.
const PAGE_SIZE = 50;
const SEVERITY = { bad: 0, odd: 1, pass: 2, idle: 3 };
const natural = new Intl.Collator("en", { numeric: true }).compare;
const columns = [
  { title: "Result", key: (item) => SEVERITY[item.look], text: verdict, style: (item) => `result ${item.look}` },
  { title: "Test", text: (item) => item.test, style: () => "test" },
  { title: "Level", text: (item) => item.level },
  ...(legs.length > 1 ? [{ title: "Leg", text: (item) => legs[item.leg].name }] : []),
  { title: "Device", text: (item) => item.devices.join(" + ") },
  { title: "Start", key: (item) => item.start, text: (item) => duration(item.start), style: () => "number" },
  { title: "Time", key: (item) => item.seconds, text: (item) => `${item.seconds.toFixed(3)} s`, style: () => "number" },
];
const filters = {
  result: (item) => [item.result, item.flaky && "flaky", item.quarantined && "quarantined"],
  level: (item) => [item.level],
  device: (item) => item.devices,
  leg: (item) => [legs[item.leg].name],
};
const table = { column: columns[0], direction: 1, sorted: [], matching: [], page: 0 };

function sortCases() {
  const { key, text } = table.column;
  const compare = key ? (a, b) => key(a) - key(b) : (a, b) => natural(text(a), text(b));
  table.sorted = [...cases].sort((a, b) => table.direction * compare(a, b) || a.start - b.start);
  for (const column of columns) {
    column.header.setAttribute("aria-sort", column !== table.column ? "none" : table.direction > 0 ? "ascending" : "descending");
  }
  filterCases();
}

function filterCases() {
  const wanted = byId("search").value.toLowerCase();
  const chosen = Object.entries(filters).map(([id, values]) => [byId(id).value, values]).filter(([value]) => value);
  table.matching = table.sorted.filter(
    (item) =>
      chosen.every(([value, values]) => values(item).includes(value)) &&
      (item.searchable ??= `${item.test}\n${item.message}`.toLowerCase()).includes(wanted),
  );
  showPage(0);
}

function drawRow(item) {
  const cells = columns.map((column) => element("td", { className: column.style?.(item) ?? "" }, column.text(item)));
  if (item.message) cells[1].append(element("pre", {}, item.message));
  if (item.command) cells[1].append(element("pre", { className: "command" }, item.command));
  for (const [index, href] of (item.logs ?? []).entries()) {
    cells[1].append(element("a", { href, className: "log" }, item.logs.length > 1 ? `Log ${index + 1}` : "Log"));
  }
  return element("tr", {}, ...cells);
}

function showPage(page) {
  const [first, total] = [page * PAGE_SIZE, table.matching.length];
  const last = Math.min(first + PAGE_SIZE, total);
  table.page = page;
  byId("cases").tBodies[0].replaceChildren(...table.matching.slice(first, last).map(drawRow));
  byId("shown").textContent = total ? `${first + 1} to ${last} of ${total}` : "No case matches.";
  byId("previous").disabled = page === 0;
  byId("next").disabled = last === total;
}

function findInTable(item) {
  for (const id of Object.keys(filters)) byId(id).value = "";
  byId("search").value = item.test;
  filterCases();
  byId("search").scrollIntoView({ block: "center" });
}

for (const column of columns) {
  const choose = () => {
    table.direction = column === table.column ? -table.direction : column.title === "Time" ? -1 : 1;
    table.column = column;
    sortCases();
  };
  const isNumber = ["Start", "Time"].includes(column.title);
  column.header = element("th", { className: isNumber ? "number" : "" }, element("button", { onclick: choose }, column.title));
  byId("cases").tHead.rows[0].append(column.header);
}
for (const [id, values] of Object.entries(filters)) {
  const options = [...new Set(cases.flatMap(values))].filter(Boolean).sort(natural);
  byId(id).append(...options.map((value) => element("option", { value }, value)));
  byId(id).onchange = filterCases;
}
byId("search").oninput = filterCases;
byId("previous").onclick = () => showPage(table.page - 1);
byId("next").onclick = () => showPage(table.page + 1);
sortCases();
