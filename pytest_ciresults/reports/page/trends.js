// A strip of results and a line of times for each case. The cases that a table names come first.
const [WIDTH, HEIGHT, PAGE] = [240, 24, 25];
// Height tells the results apart as well as colour does.
const LOOKS = { p: ["passed", "pass", 0.4], r: ["passed on a retry", "odd", 0.7], f: ["failed", "bad", 1], s: ["skipped", "idle", 0.15] };
let limit = PAGE;

function chart(label, ...shapes) {
  return shape("svg", { width: WIDTH, height: HEIGHT, role: "img", "aria-label": label, class: "history" }, ...shapes);
}

function strip(results, seconds, dates) {
  const step = WIDTH / results.length;
  const bars = [...results].flatMap((letter, run) => {
    if (!LOOKS[letter]) return [];
    const [words, look, share] = LOOKS[letter];
    const box = { x: run * step, width: Math.max(step - 1, 0.6), y: HEIGHT * (1 - share), height: HEIGHT * share, class: look };
    return shape("rect", box, shape("title", {}, `${dates[run]}: ${words}, ${seconds[run]} s`));
  });
  return chart(`failed in ${results.split("f").length - 1} of ${bars.length} runs`, ...bars);
}

function line(results, seconds, longest) {
  const points = seconds.flatMap((each, run) =>
    "pr".includes(results[run]) ? `${((run + 0.5) * WIDTH) / results.length},${HEIGHT - 1 - ((HEIGHT - 2) * each) / (longest || 1)}` : [],
  );
  return chart("seconds of its passes, from zero", shape("polyline", { points: points.join(" ") }));
}

function row([test, leg, results, seconds]) {
  const longest = Math.max(0, ...seconds.filter((_, run) => "pr".includes(results[run])));
  const cells = [[test, "test"], [leg], [strip(results, seconds, data.dates[leg])], [line(results, seconds, longest)], [`${longest} s`, "number"]];
  return element("tr", {}, ...cells.map(([content, className = ""]) => element("td", { className }, content)));
}

function show() {
  const wanted = byId("search").value.trim().toLowerCase();
  const matching = data.histories.filter(([test, leg]) => `${test}\n${leg}`.toLowerCase().includes(wanted));
  byId("histories").tBodies[0].replaceChildren(...matching.slice(0, limit).map(row));
  byId("shown").textContent = matching.length ? `${Math.min(limit, matching.length)} of ${matching.length}` : "No case matches.";
  byId("more").disabled = limit >= matching.length;
}

byId("search").oninput = () => show((limit = PAGE));
byId("more").onclick = () => show((limit += 4 * PAGE));
show();
