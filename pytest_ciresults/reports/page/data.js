// The cases, and what the timeline and the table share.
const legs = data.legs;
const severalHosts = new Set(legs.flatMap((leg) => leg.lanes.map(([host]) => host))).size > 1;
const deviceName = ([host, device]) => (severalHosts ? `${host} / ${device}` : device);

const cases = data.cases.map(([test, code, leg, lanes, start, end, seconds, level, message, flaky, details = {}]) => {
  const result = data.results[code];
  const failed = data.failing.includes(result);
  const look = failed && !details.quarantined ? "bad" : failed || flaky || result === "xpass" ? "odd" : result === "pass" ? "pass" : "idle";
  const devices = lanes.map((lane) => deviceName(legs[leg].lanes[lane]));
  return { test, result, leg, lanes, devices, start, end, seconds, level, message, flaky, look, ...details };
});

const MARKS = { pass: "✓", bad: "✕", odd: "↻", idle: "–" };
const verdict = (item) => `${MARKS[item.look]} ${item.flaky ? "flaky" : item.result}${item.quarantined ? " (quarantined)" : ""}`;

function duration(seconds) {
  if (seconds < 60) return `${+seconds.toFixed(3)}s`;
  const [hours, minutes, rest] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60, +(seconds % 60).toFixed(2)];
  return [hours && `${hours}h`, minutes && `${minutes}m`, rest && `${rest}s`].filter(Boolean).join(" ");
}
