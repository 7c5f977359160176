// From cases to bars. Each attempt is a stay on its own device. Stays too short to see make one block until zoomed into.
const MOST_LONE_FAILURES = 500;
const BLOCK_WORDS = { bad: "failing", odd: "flaky, quarantined or xpassed", pass: "passed", idle: "skipped or xfailed" };

function staysOf(item) {
  if (!(item.attempts?.length > 1)) return [{ item, lanes: item.lanes, start: item.start, end: item.end, look: item.look, peak: item.peak }];
  return item.attempts.map(({ lanes, start, end, result, peak }, index) => {
    const look = item.look === "bad" ? lookOf(result, false) : index === item.attempts.length - 1 ? item.look : "odd";
    return { item, lanes, start, end, look, peak, attempt: index };
  });
}

// Cases that share a device overlap, and get a row each.
function intoRows(stays, slack) {
  const rows = [];
  for (const stay of stays) {
    const row = rows.find((each) => each.at(-1).end <= stay.start + slack);
    if (row) row.push(stay);
    else rows.push([stay]);
  }
  return rows;
}

for (const leg of legs) Object.assign(leg, { last: 0, stays: leg.lanes.map(() => []) });
for (const stay of cases.flatMap(staysOf).sort((a, b) => a.start - b.start)) {
  const leg = stay.item.leg;
  leg.last = Math.max(leg.last, stay.end);
  for (const lane of stay.lanes) leg.stays[lane].push(stay);
}
for (const leg of legs) leg.rows = leg.stays.map((stays) => intoRows(stays, 0.002));
const failuresStandAlone = cases.filter((item) => item.look === "bad").length <= MOST_LONE_FAILURES;

function intoBars(row, from, to, least) {
  const bars = [];
  let block = null;
  for (const stay of row) {
    const { start, end } = stay;
    if (end < from || start > to) continue;
    const joins = end - start < least && stay.item !== picked.case && !(failuresStandAlone && stay.look === "bad");
    if (joins && block && start - block.end < least && block.end - block.start < 12 * least) {
      block.stays.push(stay);
      block.end = Math.max(block.end, end);
    } else {
      bars.push({ start: Math.min(Math.max(start, bars.at(-1)?.end ?? 0), end), end, stays: [stay] });
      if (joins) block = bars.at(-1);
      else if (end - start >= least) block = null;
    }
  }
  return bars;
}

const contents = (bar) => Object.keys(MARKS).map((look) => [look, bar.stays.filter((stay) => stay.look === look).length]).filter(([, count]) => count);

// Bands by share, each thick enough to be seen.
function blockBands(bar) {
  const weights = contents(bar).map(([look, count]) => [look, Math.max(count / bar.stays.length, 0.2)]);
  return weights.map(([look, weight]) => Object.assign(element("span", { className: `swatch ${look}` }), { style: `flex: ${weight * 10}` }));
}

function tell(bar) {
  const [{ item, attempt, start }] = bar.stays;
  if (bar.stays.length > 1) {
    const held = contents(bar).map(([look, count]) => `${count} ${BLOCK_WORDS[look]}`);
    return [`${bar.stays.length} short cases`, held.join(", "), `from ${duration(bar.start)} to ${duration(bar.end)}`];
  }
  const own = item.attempts?.[attempt] ?? item;
  const outcome = own === item ? verdict(item) : `attempt ${attempt + 1} of ${item.attempts.length}: ${own.result}`;
  const devices = deviceNames(item.leg, own.lanes).join(" + ");
  const facts = [outcome, ...costsOf(own), `from ${duration(start)}`, `device ${devices}`, item.declared && `declared ${bytes(item.declared)}`, item.level];
  return [item.test.slice(0, 300), facts.filter(Boolean).join(" · "), own.message.slice(0, 300)].filter(Boolean);
}
