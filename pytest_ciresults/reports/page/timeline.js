// A lane per host and device, and a bar per case. Cases too short to see are drawn as one block until zoomed into.
const ROW_HEIGHT = 28;
const MOST_BARS = 2000;
const tooltip = byId("tooltip");

for (const leg of legs) Object.assign(leg, { first: Infinity, last: 0, cases: leg.lanes.map(() => []) });
for (const item of [...cases].sort((a, b) => a.start - b.start)) {
  const leg = legs[item.leg];
  leg.first = Math.min(leg.first, item.start);
  leg.last = Math.max(leg.last, item.end);
  for (const lane of item.lanes) leg.cases[lane].push(item);
}
const busyLegs = legs.filter((leg) => leg.first < Infinity);
const longestLeg = Math.max(0, ...busyLegs.map((leg) => leg.last - leg.first));
const lastEnd = Math.max(0, ...busyLegs.map((leg) => leg.last));
// Legs that ran far apart would each shrink to a sliver on one clock.
const aligned = lastEnd > 4 * longestLeg;
if (aligned) byId("timeline-help").append(" The legs ran far apart, so each is drawn from its own start.");
const whole = (aligned ? longestLeg : lastEnd) * 1.01 || 1;
const view = { from: 0, span: whole };

// Workers that share a device overlap, and get a row each.
function intoRows(items, slack) {
  const rows = [];
  for (const item of items) {
    const row = rows.find((each) => each.at(-1).end <= item.start + slack);
    if (row) row.push(item);
    else rows.push([item]);
  }
  return rows;
}
for (const leg of busyLegs) leg.rows = leg.cases.map((items) => intoRows(items, leg.coarse ? 1 : 0.002));

function intoBars(row, zero, least) {
  const bars = [];
  for (const item of row) {
    const [start, end, last] = [item.start - zero, item.end - zero, bars.at(-1)];
    if (end < view.from || start > view.from + view.span) continue;
    const short = end - start < least;
    const bad = item.look === "bad";
    if (short && last?.short && last.bad === bad && start - last.end < least && last.end - last.start < 12 * least) {
      last.items.push(item);
      last.end = end;
    } else bars.push({ start: Math.min(Math.max(start, last?.end ?? 0), end), end, short, bad, items: [item] });
  }
  return bars;
}

function tell({ items, start, end }) {
  const [item] = items;
  if (items.length > 1) return [`${items.length} short cases${item.look === "bad" ? ", all failing" : ""}`, `from ${duration(start)} to ${duration(end)}`];
  const facts = [verdict(item), duration(item.seconds), `from ${duration(start)}`, `device ${item.devices.join(" + ")}`, item.peak && bytes(item.peak), item.level];
  return [item.test, facts.filter(Boolean).join(" · "), item.message.slice(0, 300)].filter(Boolean);
}

const percent = (seconds) => `${(100 * seconds) / view.span}%`;

function drawBar(bar, rowIndex, pixelsPerSecond) {
  const [item] = bar.items;
  const single = bar.items.length === 1;
  const start = Math.max(bar.start, view.from);
  const width = Math.min(bar.end, view.from + view.span) - start;
  const button = element("button", { className: `bar ${single || bar.bad ? item.look : "block pass"}`, tabIndex: -1, bar });
  button.setAttribute("aria-label", tell(bar).slice(0, 2).join(", "));
  Object.assign(button.style, { left: `min(${percent(start - view.from)}, 100% - 3px)`, width: percent(width), top: `${rowIndex * ROW_HEIGHT + 1}px` });
  const mark = item.look === "pass" ? "" : `${MARKS[item.look]} `;
  const room = width * pixelsPerSecond;
  if (single && room > 18) button.append(mark + (room > 56 ? item.test.slice(item.test.indexOf("::") + 1).replace(/^:/, "") : ""));
  return button;
}

function drawAxis(width) {
  const steps = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  const step = steps.find((each) => (each * width) / view.span > 80) ?? view.span / 4;
  const axis = element("div", { className: "axis" });
  for (let tick = Math.ceil(view.from / step); tick * step < view.from + view.span * (1 - 40 / width); tick++) {
    axis.appendChild(element("span", {}, duration(tick * step))).style.left = percent(tick * step - view.from);
  }
  return element("div", { className: "lane" }, element("span"), axis, element("span", { className: "number" }, "busy"));
}

function drawLane(leg, index, width) {
  const [host, device, busy] = leg.lanes[index];
  const zero = aligned ? leg.first : 0;
  const least = cases.length <= MOST_BARS ? 0 : (4 * view.span) / width;
  const track = element("div", { className: "track" });
  track.style.height = `${Math.max(leg.rows[index].length, 1) * ROW_HEIGHT}px`;
  leg.rows[index].forEach((row, rowIndex) => {
    for (const bar of intoBars(row, zero, least)) track.append(drawBar(bar, rowIndex, width / view.span));
  });
  if (track.firstChild) track.firstChild.tabIndex = 0;
  track.appendChild(element("div", { className: "bound" })).style.left = percent(leg.first - zero + leg.bound - view.from);
  const label = element("span", { title: `${host}, device ${device}` }, `${host} · `, element("b", {}, `device ${device}`));
  const share = `${Math.round(100 * Math.min(busy / (leg.last - leg.first || 1), 1))}%`;
  return element("div", { className: "lane" }, label, track, element("span", { className: "number" }, share));
}

function drawTimeline() {
  const width = Math.max(byId("timeline").clientWidth - 274, 120);
  const parts = busyLegs.flatMap((leg) => [
    ...(legs.length > 1 ? [element("h3", {}, leg.name)] : []),
    ...leg.lanes.flatMap((_, index) => [drawLane(leg, index, width), ...drawMemory(leg, index, aligned ? leg.first : 0, view)]),
  ]);
  byId("timeline").replaceChildren(drawAxis(width), ...parts);
  tooltip.hidden = true;
  byId("earlier").disabled = view.from <= 0;
  byId("later").disabled = view.from + view.span >= whole;
  byId("zoom-out").disabled = byId("zoom-reset").disabled = view.span >= whole;
}

function look(middle, span) {
  view.span = Math.min(Math.max(span, 0.005), whole);
  view.from = Math.min(Math.max(middle - view.span / 2, 0), whole - view.span);
  drawTimeline();
}

function showTooltip({ target }) {
  tooltip.hidden = !target.bar;
  if (!target.bar) return;
  const [title, ...lines] = tell(target.bar);
  tooltip.replaceChildren(element("b", {}, title), ...lines.map((line) => element("div", {}, line)));
  const box = target.getBoundingClientRect();
  const fitsBelow = box.bottom + tooltip.offsetHeight + 12 < innerHeight;
  tooltip.style.left = `${Math.max(Math.min(box.left, innerWidth - tooltip.offsetWidth - 16), 8)}px`;
  tooltip.style.top = `${fitsBelow ? box.bottom + 6 : box.top - tooltip.offsetHeight - 6}px`;
}

function moveFocus(event) {
  const bar = event.target;
  const tracks = [...document.querySelectorAll(".track:has(.bar)")];
  const distance = (other) => Math.abs(other.offsetLeft - bar.offsetLeft);
  const nearestIn = (step) => [...(tracks[tracks.indexOf(bar.parentNode) + step]?.querySelectorAll(".bar") ?? [])].sort((a, b) => distance(a) - distance(b))[0];
  const moves = { ArrowLeft: () => bar.previousSibling, ArrowRight: () => bar.nextSibling, ArrowUp: () => nearestIn(-1), ArrowDown: () => nearestIn(1) };
  const next = moves[event.key]?.();
  if (event.key === "Escape") tooltip.hidden = true;
  if (!next?.bar) return;
  event.preventDefault();
  next.focus();
}

function openBar({ target: { bar } }) {
  if (bar?.items.length === 1) findInTable(bar.items[0]);
  else if (bar) look((bar.start + bar.end) / 2, (bar.end - bar.start) * 1.5);
}

const hideTooltip = () => (tooltip.hidden = true);
const listeners = { mouseover: showTooltip, focusin: showTooltip, mouseleave: hideTooltip, focusout: hideTooltip, keydown: moveFocus, click: openBar };
for (const [name, listener] of Object.entries(listeners)) byId("timeline").addEventListener(name, listener);
for (const [id, [shift, factor]] of Object.entries({ earlier: [0, 1], later: [1, 1], "zoom-in": [0.5, 0.4], "zoom-out": [0.5, 2.5], "zoom-reset": [0.5, Infinity] })) {
  byId(id).onclick = () => look(view.from + view.span * shift, view.span * factor);
}
for (const [kind, words] of Object.entries({ pass: "passed", bad: "✕ failing", odd: "↻ flaky or xpassed", idle: "– skipped or xfailed" })) {
  if (cases.some((item) => item.look === kind)) byId("legend").append(element("li", {}, element("span", { className: `swatch ${kind}` }), words));
}
addEventListener("resize", drawTimeline);
drawTimeline();
