// A lane per host and device. Each leg is drawn from its own start.
const ROW_HEIGHT = 28;
const SHORTEST_VIEW = 0.005;
const timeline = byId("timeline");
const whole = legs.reduce((longest, leg) => Math.max(longest, leg.last), 0) * 1.01 || 1;
const view = { from: 0, span: whole };

const percent = (seconds) => `${(100 * seconds) / view.span}%`;
const drawnBars = () => [...timeline.querySelectorAll(".bar")];
const holds = (button, item) => button.bar.stays.some((stay) => stay.item === item);

function drawBar(bar, rowIndex, pixelsPerSecond) {
  const [{ item, look }] = bar.stays;
  const start = Math.max(bar.start, view.from);
  const width = Math.min(bar.end, view.from + view.span) - start;
  const button = element("button", { className: `bar ${bar.stays.length > 1 ? "block" : look}`, tabIndex: -1, bar });
  button.classList.toggle("chosen", item === picked.case);
  button.classList.toggle("faded", !bar.stays.some((stay) => picked.matches(stay.item)));
  button.setAttribute("aria-label", tell(bar).slice(0, 2).join(", "));
  Object.assign(button.style, { left: `min(${percent(start - view.from)}, 100% - 6px)`, width: percent(width), top: `${rowIndex * ROW_HEIGHT + 1}px` });
  const room = width * pixelsPerSecond;
  const name = room > 56 ? item.test.replace(/^.*?::/, "").slice(0, 300) : "";
  if (bar.stays.length > 1) button.append(...blockBands(bar));
  else if (room > 18) button.append(look === "pass" ? name : `${MARKS[look]} ${name}`);
  return button;
}

function drawTicks(axis) {
  const width = axis.clientWidth;
  const steps = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];
  const step = steps.find((each) => (each * width) / view.span > 90) ?? view.span / 4;
  axis.replaceChildren();
  for (let tick = Math.ceil(view.from / step); tick * step < view.from + view.span * (1 - 40 / width); tick++) {
    axis.appendChild(element("span", {}, duration(tick * step))).style.left = percent(tick * step - view.from);
  }
}

function drawLane(leg, index, width) {
  const [host, device, busy] = leg.lanes[index];
  const track = element("div", { className: "track" });
  track.style.height = `${Math.max(leg.rows[index].length, 1) * ROW_HEIGHT}px`;
  leg.rows[index].forEach((row, rowIndex) => {
    for (const bar of intoBars(row, view.from, view.from + view.span, (4 * view.span) / width)) track.append(drawBar(bar, rowIndex, width / view.span));
  });
  if (track.firstChild) track.firstChild.tabIndex = 0;
  track.appendChild(element("div", { className: "bound" })).style.left = percent(leg.bound - view.from);
  const label = element("span", { className: "place", title: `device ${device} of ${host}` }, element("b", {}, `device ${device}`), element("span", {}, host));
  const share = `${Math.round(100 * Math.min(busy / (leg.wall || 1), 1))}%`;
  const end = leg.rows[index].reduce((latest, row) => Math.max(latest, row.at(-1).end), 0);
  return element("div", { className: "lane" }, label, track, ...[share, roughly(end)].map((text) => element("span", { className: "number" }, text)));
}

function drawLegHeading(leg) {
  const mark = element("span", { className: `result ${leg.status === "success" ? "pass" : "bad"}` }, leg.status === "success" ? "✓ " : `✕ ${leg.status}: `);
  return element("h3", {}, mark, leg.name, element("span", { className: "quiet" }, ` ${leg.origin}`));
}

function drawTimeline() {
  const focused = document.activeElement.bar?.stays[0];
  const width = Math.max(byId("axis").clientWidth, 60);
  const shown = legs.filter((leg) => [leg.name, ""].includes(byId("leg").value));
  const parts = shown.flatMap((leg) => [
    ...(legs.length > 1 ? [drawLegHeading(leg)] : []),
    ...leg.lanes.flatMap((_, index) => [drawLane(leg, index, width), ...drawMemory(leg, index, view)]),
  ]);
  drawTicks(byId("axis"));
  byId("lanes").replaceChildren(...parts);
  byId("tooltip").hidden = true;
  byId("earlier").disabled = view.from <= 0;
  byId("later").disabled = view.from + view.span >= whole;
  byId("zoom-out").disabled = byId("zoom-reset").disabled = view.span >= whole;
  if (focused) (drawnBars().find((each) => each.bar.stays.includes(focused)) ?? drawnBars()[0])?.focus({ preventScroll: true });
}

// Puts a time at a share of the width.
function look(time, share, span) {
  view.span = Math.min(Math.max(span, SHORTEST_VIEW), whole);
  view.from = Math.min(Math.max(time - view.span * share, 0), whole - view.span);
  drawTimeline();
}

function showInTimeline(item) {
  look((item.start + item.end) / 2, 0.5, Math.max((item.end - item.start) * 8, 0.05));
  const bar = drawnBars().find((each) => holds(each, item));
  bar.scrollIntoView({ block: "center" });
  bar.focus();
}

function pointAtBars(item) {
  for (const each of drawnBars()) each.classList.toggle("pointed", holds(each, item));
}

for (const [kind, words] of Object.entries(BLOCK_WORDS)) {
  if (cases.some((item) => item.look === kind)) byId("legend").append(element("li", {}, element("span", { className: `swatch ${kind}` }), `${MARKS[kind]} ${words}`));
}
if (legs.some((leg) => leg.lanes.some(([, , , size]) => size))) {
  const words = { used: "memory used: the measured peaks of the running cases", declared: "memory that they declared" };
  byId("legend").append(...Object.entries(words).map(([kind, text]) => element("li", {}, element("span", { className: `swatch ${kind}` }), text)));
}
addEventListener("resize", drawTimeline);
