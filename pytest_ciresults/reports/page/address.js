// The filters, the order and the chosen case live after the # of the address, so a link shows the same view.
const CONTROLS = ["search", ...Object.keys(filters)];
const sameName = (test, legName) => cases.filter((item) => item.test === test && item.leg.name === legName);

function keepInAddress() {
  const kept = new URLSearchParams(CONTROLS.map((id) => [id, byId(id).value]).filter(([, value]) => value));
  if (table.column !== columns[0] || table.direction < 0) kept.set("sort", (table.direction < 0 ? "-" : "") + table.column.title);
  if (picked.case) {
    const { test, leg } = picked.case;
    const number = sameName(test, leg.name).indexOf(picked.case);
    kept.set("case", test);
    if (legs.length > 1) kept.set("in", leg.name);
    if (number) kept.set("nth", number + 1);
  }
  if (`${kept}` !== location.hash.slice(1)) history.replaceState(null, "", `${location.href.split("#")[0]}#${kept}`);
}

function followAddress() {
  const kept = new URLSearchParams(location.hash.slice(1));
  clearFilters();
  for (const id of CONTROLS) {
    byId(id).value = kept.get(id) ?? "";
    if (byId(id).selectedIndex < 0) byId(id).value = ""; // a link made for another report
  }
  table.column = columns.find(({ title }) => title === kept.get("sort")?.replace("-", "")) ?? columns[0];
  table.direction = kept.get("sort")?.startsWith("-") ? -1 : 1;
  picked.case = sameName(kept.get("case"), kept.get("in") ?? legs[0]?.name)[(kept.get("nth") ?? 1) - 1] ?? null;
  sortCases();
  filterCases();
  if (picked.case) focusRow(picked.case);
}

for (const link of document.querySelectorAll("#legs a")) link.onclick = () => byId("search").scrollIntoView({ block: "center" });
addEventListener("hashchange", followAddress);
followAddress();
