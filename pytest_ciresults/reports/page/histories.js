// Each case's history in the table. Its seconds and devices stay packed until they are shown.
const FAILING = "failed its latest run";
// From the most urgent to the least.
const LOOKS = { broken: "bad", flaky: "odd", slower: "odd", "no longer run": "odd", "sick device": "", [FAILING]: "bad", "slow device": "", unclear: "", mended: "", "bad run": "", renamed: "" };

const histories = data.histories.map(([test, legNumber, results, seconds, places, causes = "", told = {}, slowedOn = []]) => {
  const failedRuns = [...causes.matchAll(/[^-]/g)].map(({ index }) => index);
  const own = { ...told, [FAILING]: /f[-s]*$/.test(results), "sick device": causes.includes("d"), "bad run": causes.includes("r") };
  const findings = Object.keys(LOOKS).filter((finding) => own[finding]);
  return { test, leg: legs[legNumber], results, seconds, places, causes, failedRuns, findings, slowedOn, sentences: Object.values(told) };
});

const urgency = (item) => (item.findings.length ? Object.keys(LOOKS).indexOf(item.findings[0]) : Object.keys(LOOKS).length);
const devicesIn = (places, run) => data.places[places[run]]?.map((device) => data.devices[device]) ?? [];
const tellRun = (item, run) => [RESULTS[item.results[run]] ?? "did not run", CAUSES[item.causes[run]]].filter(Boolean).join(": ");
const lastPass = (item) => (item.lastPass ??= +(item.seconds.split(",")[item.results.search(/[pr][^pr]*$/)] ?? -1));

function failedOn(item) {
  const places = item.failedRuns.length ? item.places.split(",") : [];
  const withHost = (device) => [device, device.replace(/^\S+/, "all")];
  return (item.failedOn ??= [...item.failedRuns.flatMap((run) => devicesIn(places, run)).flatMap(withHost), ...item.slowedOn]);
}

function drawResults(item) {
  const kinds = [...item.results].map((letter, run) => CAUSES[item.causes[run]] ?? (letter === "s" ? "skipped" : letter !== "-" && "passed"));
  const label = `It has failed in ${item.failedRuns.length} of ${kinds.filter(Boolean).length} runs`;
  return drawStrip(item.leg, label, kinds.map((kind) => kind && [kind, HEIGHTS[kind]]), (run) => tellRun(item, run));
}

function drawTimes(item, seconds) {
  const passes = seconds.map((each, run) => ("pr".includes(item.results[run]) ? +each : 0));
  const longest = Math.max(...passes);
  const label = `The times of its passes, from 0 to ${duration(longest)}`;
  const bars = passes.map((each) => each && ["time", each / longest]);
  return longest ? [quiet(label), drawStrip(item.leg, label, bars, (run) => (passes[run] ? duration(passes[run]) : "no pass"))] : [];
}

function drawRuns(item, seconds) {
  const places = item.places.split(",");
  const drawRun = ({ date, commit, source }, run) => {
    const look = item.results[run] === "f" ? "bad" : item.results[run] === "r" ? "odd" : "";
    const facts = [duration(+seconds[run]), `device ${devicesIn(places, run).join(", ") || "none"}`, commit, source];
    return element("li", {}, `${date} `, element("b", { className: `result ${look}` }, tellRun(item, run)), quiet(...facts));
  };
  const runs = item.leg.runs.flatMap((each, run) => (item.results[run] === "-" ? [] : [drawRun(each, run)]));
  return element("ul", { className: "runs", tabIndex: 0, ariaLabel: "Its runs, the latest first" }, ...runs.reverse());
}

const sentencesOf = (item) => item.sentences.map((sentence) => quiet(sentence));
const listing = {
  items: histories,
  columns: [
    { title: "Finding", key: urgency, text: (item) => item.findings[0] ?? "", style: (item) => `result finding ${LOOKS[item.findings[0]] ?? ""}` },
    { title: "Test", text: (item) => item.test, style: () => "test" },
    legs.length > 1 && { title: "Leg", text: (item) => item.leg.name, style: () => "leg" },
    { title: "History", key: (item) => -(item.failedRuns.at(-1) ?? -1), draw: drawResults, style: () => "history" },
    { title: "Failed runs", key: (item) => item.failedRuns.length, text: (item) => `${item.failedRuns.length}`, isNumber: true },
    { title: "Last pass took", key: lastPass, text: (item) => (lastPass(item) < 0 ? "" : duration(lastPass(item))), isNumber: true },
  ].filter(Boolean),
  filters: {
    finding: (item) => item.findings,
    device: failedOn,
    run: (item) => item.failedRuns.map((run) => item.leg.runs[run].date),
  },
  words: (item) => [...item.findings, ...item.sentences],
  breakTie: (a, b) => b.failedRuns.length - a.failedRuns.length,
  briefly: sentencesOf,
  inFull: (item) => [...sentencesOf(item), ...drawTimes(item, item.seconds.split(",")), drawRuns(item, item.seconds.split(","))],
};
