// A run's cases in the table. Failures come first until a column is chosen.
const SEVERITY = Object.fromEntries(Object.keys(MARKS).map((look, index) => [look, index]));
const amountColumn = (title, name) => cases.some((item) => item[name]) && { title, key: (item) => item[name] ?? 0, text: (item) => (item[name] ? bytes(item[name]) : ""), isNumber: true };
const wordsOfAttempt = (attempt) => [attempt.message, attempt.place, ...attempt.logs.flatMap((log) => [log.name, log.text])];

const listing = {
  items: cases,
  columns: [
    { title: "Result", key: (item) => SEVERITY[item.look], text: verdict, style: (item) => `result ${item.look}` },
    { title: "Test", text: (item) => item.test, style: () => "test" },
    cases.some((item) => item.level) && { title: "Level", text: (item) => item.level },
    legs.length > 1 && { title: "Leg", text: (item) => item.leg.name, style: () => "leg" },
    { title: "Device", text: (item) => item.devices.join(" + "), style: () => "device" },
    amountColumn("Used", "peak"),
    amountColumn("Declared", "declared"),
    { title: "Start", key: (item) => item.start, text: (item) => duration(item.start), isNumber: true, ascends: true },
    { title: "Time", key: (item) => item.seconds, text: (item) => duration(item.seconds), isNumber: true },
  ].filter(Boolean),
  filters: {
    result: (item) => [item.look === "bad" && "failing", item.unfinished ? "unfinished" : item.result, item.flaky && "flaky", item.quarantined && "quarantined"],
    level: (item) => [item.level],
    device: (item) => item.attempts?.flatMap((attempt) => deviceNames(item.leg, attempt.lanes)) ?? item.devices,
  },
  words: (item) => [item.file, item.message, ...(item.attempts ?? []).flatMap(wordsOfAttempt)],
  breakTie: (a, b) => a.start - b.start,
  briefly,
  inFull,
  onFilter: drawTimeline,
  onPoint: pointAtBars,
};
