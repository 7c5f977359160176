// What the table says below a case's name: a little of every failure, and all of the chosen case.
function whereItFailed(item, attempt) {
  const place = attempt?.place ? `in ${attempt.place}` : "";
  return item.file && !place.endsWith(item.file) ? [item.file, place] : [place];
}

function briefly(item) {
  const told = item.flaky ? item.attempts.find((each) => each.message === item.message) : item.attempts?.at(-1);
  const facts = [...whereItFailed(item, told), item.attempts?.length > 1 && `${item.attempts.length} attempts`, hasFailed(item) && acrossLegs(item)];
  const first = item.attempts?.find(hasFailed)?.message;
  const firstLine = first && first !== item.message && `First attempt: ${first.trim().split("\n")[0].slice(0, 200)}`;
  return [facts.some(Boolean) && quiet(...facts), firstLine && quiet(firstLine), item.message && element("pre", {}, item.message)];
}

function drawLog({ name, href, text }, isOpen) {
  const link = element("a", { href }, name);
  if (!text) return element("p", { className: "quiet log" }, "Log: ", link);
  return element("details", { className: "log", open: isOpen }, element("summary", {}, "Log: ", link), element("pre", {}, text));
}

function costsOf({ seconds, startup, peak, result }) {
  const hasDied = ["crash", "timeout"].includes(result);
  const memory = peak && (hasDied ? `used ${bytes(peak)} when last measured` : `used ${bytes(peak)} at its peak`);
  return [duration(seconds) + (startup ? `, after ${duration(startup)} to start its process` : ""), memory];
}

function drawAttempt(item, attempt, index) {
  const number = item.attempts.length > 1 ? `Attempt ${index + 1}: ` : "";
  const outcome = attempt.crowdedOut ? `${attempt.result}, on a device that it shared` : item.unfinished && attempt.message === item.message ? "unfinished" : attempt.result;
  const title = element("b", { className: `result ${lookOf(attempt.result, attempt.crowdedOut)}` }, number + outcome);
  const where = attempt.lanes.map((lane) => item.leg.lanes[lane]);
  const facts = [`device ${where.map(([, device]) => device).join(" + ")} of ${where[0]?.[0]}`, ...costsOf(attempt), attempt.place && `in ${attempt.place}`];
  const logs = attempt.logs.map((log, rank) => drawLog(log, rank === 0 && attempt === item.attempts.find(hasFailed)));
  return element("div", { className: "attempt" }, title, quiet(...facts), attempt.message && element("pre", {}, attempt.message), ...logs);
}

function otherLegs(item) {
  const others = (namesakes.get(item.test) ?? []).filter((each) => each.leg !== item.leg);
  const button = (other) => element("button", { className: `result ${other.look}`, onclick: () => choose(other) }, `${verdict(other)} in ${other.leg.name}`);
  return others.map(button);
}

function inFull(item) {
  const memory = [!item.attempts && item.peak && `used ${bytes(item.peak)} at its peak`, item.declared && `declared ${bytes(item.declared)}`];
  const toTimeline = element("button", { onclick: () => showInTimeline(item) }, "Show in the timeline");
  return [
    quiet(item.file, acrossLegs(item), ...memory, item.leg.origin),
    ...(item.attempts?.map((attempt, index) => drawAttempt(item, attempt, index)) ?? [item.message && element("pre", {}, item.message)]),
    ...(item.command ? [quiet("To run it again:"), element("pre", { className: "command" }, item.command)] : []),
    element("div", { className: "buttons" }, toTimeline, ...otherLegs(item)),
  ];
}
