// What the pointer and the keyboard do in the timeline.
const LEAST_DRAG = 4; // pixels; less is a click
const tooltip = byId("tooltip");
let drag = null;

function showTooltip(event) {
  const { target, clientX } = event;
  const isPointed = clientX !== undefined;
  const told = drag?.hasMoved ? null : target.bar ? tell(target.bar) : target.memory && tellMemory(target.memory, isPointed ? timeAt(event) : undefined);
  tooltip.hidden = !told;
  pointAtRows(told && target.bar ? target.bar.stays.map((stay) => stay.item) : []);
  if (!told) return;
  const [title, ...lines] = told;
  tooltip.replaceChildren(element("b", {}, title), ...lines.map((line) => element("div", {}, line)));
  const box = target.getBoundingClientRect();
  const left = target.memory && isPointed ? clientX : box.left;
  const fitsBelow = box.bottom + tooltip.offsetHeight + 12 < innerHeight;
  tooltip.style.left = `${Math.max(Math.min(left, innerWidth - tooltip.offsetWidth - 16), 8)}px`;
  tooltip.style.top = `${fitsBelow ? box.bottom + 6 : box.top - tooltip.offsetHeight - 6}px`;
}

function moveFocus(event) {
  const bar = event.target;
  if (event.key === "Escape") tooltip.hidden = true;
  if (!bar.bar) return;
  const tracks = [...document.querySelectorAll(".track")].filter((track) => track.querySelector(".bar"));
  const distance = (other) => Math.abs(other.offsetLeft - bar.offsetLeft);
  const nearestIn = (step) => [...(tracks[tracks.indexOf(bar.parentNode) + step]?.querySelectorAll(".bar") ?? [])].sort((a, b) => distance(a) - distance(b))[0];
  const moves = { ArrowLeft: () => bar.previousSibling, ArrowRight: () => bar.nextSibling, ArrowUp: () => nearestIn(-1), ArrowDown: () => nearestIn(1) };
  const next = moves[event.key]?.();
  if (!next?.bar) return;
  event.preventDefault();
  next.focus();
}

function openBar({ target: { bar } }) {
  if (!bar) return;
  const span = (bar.end - bar.start) * 1.5;
  if (bar.stays.length === 1) choose(bar.stays[0].item);
  else if (span < SHORTEST_VIEW) listOnly(bar.stays.map((stay) => stay.item)); // no zoom can tell these apart
  else look((bar.start + bar.end) / 2, 0.5, span);
}

function shareAt({ clientX }) {
  const box = byId("axis").getBoundingClientRect();
  return Math.min(Math.max((clientX - box.left) / box.width, 0), 1);
}

const timeAt = (event) => view.from + view.span * shareAt(event);

// A pinch arrives as the wheel with Ctrl. The plain wheel is left to scroll the page.
function turnWheel(event) {
  const pixels = event.deltaMode ? 30 : 1;
  if (event.ctrlKey || event.metaKey) look(timeAt(event), shareAt(event), view.span * 1.005 ** (event.deltaY * pixels));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) look(view.from + (view.span * event.deltaX * pixels) / byId("axis").clientWidth, 0, view.span);
  else return;
  event.preventDefault();
}

function startDrag(event) {
  if (event.button === 0 && event.target.closest(".track, .axis, .memory")) drag = { x: event.clientX, time: timeAt(event), hasMoved: false };
}

function dragOn(event) {
  if (!event.buttons) drag = null;
  if (!drag || (!drag.hasMoved && Math.abs(event.clientX - drag.x) < LEAST_DRAG)) return;
  drag.hasMoved = true;
  timeline.setPointerCapture(event.pointerId); // which also keeps the release from clicking a bar
  look(drag.time, shareAt(event), view.span);
}

const hideTooltip = () => showTooltip({ target: timeline });
const endDrag = () => (drag = null);
const listeners = {
  mouseover: showTooltip, mousemove: (event) => event.target.memory && showTooltip(event), focusin: showTooltip, mouseleave: hideTooltip, focusout: hideTooltip, keydown: moveFocus, click: openBar,
  wheel: turnWheel, pointerdown: startDrag, pointermove: dragOn, pointerup: endDrag, pointercancel: endDrag,
};
for (const [name, listener] of Object.entries(listeners)) timeline.addEventListener(name, listener, { passive: false });
for (const [id, [shift, factor]] of Object.entries({ earlier: [0, 1], later: [1, 1], "zoom-in": [0.5, 0.4], "zoom-out": [0.5, 2.5], "zoom-reset": [0.5, Infinity] })) {
  byId(id).onclick = () => {
    look(view.from + view.span * shift, 0.5, view.span * factor);
    if (byId(id).disabled) byId("zoom-in").focus();
  };
}
