// Below a device's bars: how much of its memory the running cases took, by their peaks or what they declared.
const MEMORY_HEIGHT = 30;

function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  return `${+(count / 1024 ** power).toFixed(1)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function memorySteps(stays, size) {
  const taken = ({ lanes, item }) => (lanes.length > 1 ? size : Math.max(item.peak ?? 0, item.declared ?? 0));
  const changes = stays.flatMap((stay) => [[stay.start, taken(stay)], [stay.end, -taken(stay)]]);
  let total = 0;
  return changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map(([time, change]) => [time, (total += change)]);
}

function drawMemory(leg, index, view) {
  const size = leg.lanes[index][3];
  const steps = size ? ((leg.steps ??= [])[index] ??= memorySteps(leg.stays[index], size)) : [];
  const most = steps.reduce((highest, [, total]) => Math.max(highest, total), 0);
  if (!most) return [];
  const across = (time) => Math.min(Math.max((1000 * (time - view.from)) / view.span, 0), 1000).toFixed(1);
  const outline = steps.map(([time, total]) => `H${across(time)}V${(100 - 100 * Math.min(total / size, 1)).toFixed(1)}`);
  const frame = { class: "memory", height: MEMORY_HEIGHT, viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img" };
  const area = shape("path", { d: `M0 100${outline.join("")}Z` });
  const chart = shape("svg", { ...frame, "aria-label": `Memory: at most ${bytes(most)} of ${bytes(size)}` }, area);
  const highest = element("span", { className: "number quiet", title: bytes(most) }, `≤ ${Math.round(100 * Math.min(most / size, 1))}%`);
  return [element("div", { className: "lane" }, element("span", { className: "quiet" }, `cases' memory, of ${bytes(size)}`), chart, highest)];
}
