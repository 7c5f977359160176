// The cases, and what the timeline and the table share. Every time is on its leg's own clock.
const legs = data.legs;
const severalHosts = new Set(legs.flatMap((leg) => leg.lanes.map(([host]) => host))).size > 1;
const deviceNames = (leg, lanes) => lanes.map((lane) => leg.lanes[lane]).map(([host, device]) => (severalHosts ? `${host} / ${device}` : device));

// From the worst to the least notable.
const MARKS = { bad: "✕", odd: "↻", pass: "✓", idle: "–" };

function lookOf(result, isExcused) {
  if (data.failing.includes(result)) return isExcused ? "odd" : "bad";
  return result === "pass" ? "pass" : result === "xpass" ? "odd" : "idle";
}

const cases = legs.flatMap((leg) =>
  leg.cases.map(([test, code, lanes, start, end, seconds, level, details = {}]) => {
    const result = data.results[code];
    const look = details.flaky ? "odd" : lookOf(result, details.quarantined);
    return { test, result, leg, lanes, devices: deviceNames(leg, lanes), start, end, seconds, level, message: "", look, ...details };
  }),
);

const hasFailed = (item) => data.failing.includes(item.result);
const verdict = (item) =>
  `${MARKS[item.look]} ${item.unfinished ? "unfinished" : item.flaky ? "flaky" : item.result}${item.quarantined ? " (quarantined)" : ""}`;

// Each test that failed anywhere, with its cases in all legs.
const namesakes = new Map(cases.filter(hasFailed).map((item) => [item.test, []]));
for (const item of cases) namesakes.get(item.test)?.push(item);

function acrossLegs(item) {
  const all = namesakes.get(item.test) ?? [];
  const legsOf = (items) => new Set(items.map((each) => each.leg)).size;
  return legs.length > 1 && all.length ? `Failed in ${legsOf(all.filter(hasFailed))} of ${legsOf(all)} ${legsOf(all) > 1 ? "legs" : "leg"}` : "";
}
