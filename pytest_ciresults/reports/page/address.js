// The filters, the order and the chosen case live after the # of the address, so a link shows the same view.
const CONTROLS = ["search", ...Object.keys(filters)];
const sameName = (test, legName) => items.filter((item) => item.test === test && item.leg.name === legName);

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
  const absent = [];
  for (const id of CONTROLS) {
    byId(id).value = kept.get(id) ?? "";
    if (byId(id).selectedIndex < 0) {
      absent.push(`${id} “${kept.get(id)}”`);
      byId(id).value = "";
    }
  }
  table.column = columns.find(({ title }) => title === kept.get("sort")?.replace("-", "")) ?? columns[0];
  table.direction = kept.get("sort")?.startsWith("-") ? -1 : 1;
  picked.case = sameName(kept.get("case"), kept.get("in") ?? legs[0]?.name)[(kept.get("nth") ?? 1) - 1] ?? null;
  if (kept.has("case") && !picked.case) absent.push(`case “${kept.get("case")}”`);
  sortCases();
  filterCases();
  Object.assign(byId("notice"), { hidden: !absent.length, textContent: `This page has no ${absent.join(" and no ")}. The link may be for another.` });
  if (picked.case) return focusRow(picked.case);
  if (!kept.size) return;
  byId("listing").scrollIntoView();
  byId("search").focus({ preventScroll: true });
}

addEventListener("hashchange", followAddress);
// A link to the view that is shown already changes no address.
addEventListener("click", ({ target }) => target.hash && target.href === location.href && followAddress());
followAddress();
