// What every page needs. Users' text only ever enters a page as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const quiet = (...parts) => element("p", { className: "quiet" }, parts.filter(Boolean).join(" · "));

function duration(seconds) {
  const milliseconds = Math.round(seconds * 1000);
  const [hours, minutes, rest] = [Math.floor(milliseconds / 3600000), Math.floor(milliseconds / 60000) % 60, (milliseconds % 60000) / 1000];
  return [hours && `${hours}h`, minutes && `${minutes}m`, rest && `${rest}s`].filter(Boolean).join(" ") || "0s";
}

const roughly = (seconds) => duration(+seconds.toFixed(seconds < 1 ? 2 : seconds < 60 ? 1 : 0));

// What the user has picked. The table shows it, and so does a run's timeline.
const picked = { case: null, matches: () => true };
