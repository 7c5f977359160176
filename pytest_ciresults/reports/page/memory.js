// Below a device's bars: the sum of what its running attempts used at their peaks, and the sum of what they declared.
const MEMORY_HEIGHT = 30;

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  return `${+(count / 1024 ** power).toFixed(1)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const MEMORY_KINDS = { used: (stay) => stay.peak ?? 0, declared: (stay) => stay.item.declared ?? 0 };

function memorySteps(stays, amountOf) {
  const changes = stays.filter(amountOf).flatMap((stay) => [[stay.start, amountOf(stay)], [stay.end, -amountOf(stay)]]);
  let total = 0;
  return changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map(([time, change]) => [time, (total += change)]);
}

// For each kind that the device has: its name, its steps, and the highest.
function memoryOf(leg, index) {
  const series = Object.entries(MEMORY_KINDS).map(([kind, amountOf]) => [kind, memorySteps(leg.stays[index], amountOf)]);
  return series.filter(([, steps]) => steps.length).map(([kind, steps]) => [kind, steps, steps.reduce((most, [, total]) => Math.max(most, total), 0)]);
}

function tellMemory({ series, size }, time) {
  if (time === undefined) return [`Memory of ${bytes(size)}`, ...series.map(([kind, , most]) => `${kind}: at most ${bytes(most)}`)];
  return [`Memory at ${roughly(time)}, of ${bytes(size)}`, ...series.map(([kind, steps]) => `${kind}: ${bytes(steps.findLast(([since]) => since <= time)?.[1] ?? 0)}`)];
}

function drawMemory(leg, index, view) {
  const size = leg.lanes[index][3];
  const series = size ? ((leg.memory ??= [])[index] ??= memoryOf(leg, index)) : [];
  if (!series.length) return [];
  const across = (time) => Math.min(Math.max((1000 * (time - view.from)) / view.span, 0), 1000).toFixed(1);
  const outline = (steps) => steps.map(([time, total]) => `H${across(time)}V${(100 - 100 * Math.min(total / size, 1)).toFixed(1)}`).join("");
  const frame = { class: "memory", height: MEMORY_HEIGHT, viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", tabindex: 0 };
  const chart = shape("svg", frame, ...series.map(([kind, steps]) => shape("path", { class: kind, d: `M0 100${outline(steps)}` })));
  chart.memory = { series, size };
  chart.setAttribute("aria-label", tellMemory(chart.memory).join(", "));
  const highest = element("span", { className: "most" }, ...series.map(([kind, , most]) => element("div", {}, `${kind} ≤ ${bytes(most)}`)));
  return [element("div", { className: "lane" }, element("span", {}, `memory, ${bytes(size)}`), chart, highest)];
}
