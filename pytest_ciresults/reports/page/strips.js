// A history as a strip, with a bar for each run of a leg. Height tells the kinds apart as well as colour does.
const legs = data.legs;
const RESULTS = { p: "passed", r: "passed on a retry", f: "failed", s: "skipped" };
const CAUSES = { b: "broken", d: "sick device", r: "bad run", f: "flaky", u: "unclear" };
const HEIGHTS = { broken: 1, "sick device": 0.85, "bad run": 0.7, flaky: 0.55, unclear: 0.55, passed: 0.25, skipped: 0.08 };
const classOf = (kind) => kind.replace(" ", "-");

// `bars` has a kind and a height for each run, or nothing. `tell` puts a run into words.
function drawStrip(leg, label, bars, tell) {
  const outlines = {};
  bars.forEach((bar, run) => bar && (outlines[bar[0]] = `${outlines[bar[0]] ?? ""}M${run} 1v${-bar[1]}h.85v${bar[1]}z`));
  const frame = { viewBox: `0 0 ${leg.runs.length} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const chart = shape("svg", frame, ...Object.entries(outlines).map(([kind, d]) => shape("path", { class: classOf(kind), d })));
  const ends = [leg.runs[0], leg.runs.at(-1)].map(({ date }) => element("span", {}, date.slice(0, 10)));
  const strip = element("div", { className: "strip" }, chart, element("div", { className: "dates" }, ...ends));
  strip.onmousemove = ({ clientX }) => {
    const box = chart.getBoundingClientRect();
    const run = Math.min(Math.max(Math.floor(((clientX - box.left) / box.width) * leg.runs.length), 0), leg.runs.length - 1);
    strip.title = `${leg.runs[run].date}: ${tell(run)}`;
  };
  return strip;
}

function drawDevice([device, legNumber, passes, failures]) {
  const [leg, name] = [legs[legNumber], data.devices[device]];
  const [passed, failed] = [passes, failures].map((counts) => counts.reduce((sum, count) => sum + count));
  const bars = failures.map((count, run) => (count ? ["failed", Math.max(count / (count + passes[run]), 0.12)] : passes[run] && ["passed", 0.08]));
  const total = `${failed} of ${passed + failed} attempts failed`;
  const title = failed ? element("a", { href: `#${new URLSearchParams({ device: name, leg: leg.name })}` }, name) : name;
  const strip = drawStrip(leg, total, bars, (run) => `${failures[run]} of ${passes[run] + failures[run]} attempts failed`);
  const cells = [[title, "device"], [legs.length > 1 ? leg.name : "", "leg"], [strip, "history"], [total, "number"]];
  return element("tr", {}, ...cells.map(([content, className]) => element("td", { className }, content)));
}

byId("devices").tBodies[0].append(...data.deviceHistories.map(drawDevice));
for (const [kind, height] of Object.entries(HEIGHTS)) {
  const swatch = shape("svg", { viewBox: "0 0 1 1" }, shape("path", { class: classOf(kind), d: `M0 1v${-height}h1v${height}z` }));
  byId("legend").append(element("li", {}, swatch, Object.values(CAUSES).includes(kind) ? `failed: ${kind}` : kind));
}
