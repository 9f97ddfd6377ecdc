// The list of images that the filters give, as a strip, a grid or a list. Only what is in sight exists.
const EMPTY = {
  todo: "Every image has your caption, or is skipped.",
  unsure: "There are no drafts to rank. Press “Caption the rest”, and the least certain ones come first here.",
};
const CARDS = { grid: { width: 210, height: 244 }, list: { width: Infinity, height: 92 } }, AHEAD = 24;
const hash = new URLSearchParams(location.hash.slice(1)), selected = new Set();
const filter = Object.fromEntries(Object.entries({ view: "todo", search: "", author: "", folder: "" })
  .map(([name, usual]) => [name, hash.get(name) ?? usual]));
let mode = hash.get("mode") in CARDS ? hash.get("mode") : "one";
let ids = [], listings = 0, moving = false, lastSelected = 0;

const index = () => ids.indexOf(item?.id);
const waits = id => !(known.get(id)?.caption || known.get(id)?.skipped);
const upcoming = () => ids.slice(Math.max(0, index()), index() + 400).filter(waits).slice(0, AHEAD);

// Ask the store about some items. An edit that it does not have yet is newer than its answer.
async function load(wanted) {
  for (const now of await store.items(wanted, mode === "one" ? upcoming() : [])) {
    const held = known.get(now.id), before = held && { ...held };
    if (!held) { known.set(now.id, now); continue; }
    const { caption, skipped, version, other_version } = unsent.has(now.id) || held.version > now.version ? held : now;
    Object.assign(held, now, { caption, skipped, version, other_version });
    if (held === item) update(before);
  }
}

// With `stay`, the image that is shown keeps its place, even if it no longer fits the filters.
async function list(stay = false, wanted = item?.id) {
  const turn = ++listings, found = await store.ids(filter);
  if (turn !== listings) return;
  if (stay && item && !found.includes(item.id)) {
    const later = new Set(ids.slice(index() + 1)), next = found.findIndex(id => later.has(id));
    found.splice(next < 0 ? found.length : next, 0, item.id);
  }
  ids = found;
  if (!stay) { selected.clear(); $("scroller").scrollTop = 0; }
  if (stay && item) showOverview(); else await go(ids.includes(wanted) ? wanted : ids[0], false);
  if (!stay) reveal();
  await loadShown();
}

async function go(id, focus = true) {
  if (id && !ids.includes(id)) ids.splice(Math.max(0, index()), 0, id);
  moving = true;
  try { if (id && !known.has(id)) await load([id]); } finally { moving = false; }
  if (focus) { mode = "one"; say("notice", ""); }
  show(known.get(id));
  if (focus) (item ? box : $("empty")).focus({ preventScroll: true });
  if (focus && $("picture").getBoundingClientRect().top < 0) $("picture").scrollIntoView();
  const next = known.get(ids[index() + 1]);
  if (next && mode === "one") new Image().src = store.picture(next, "large");
  loadShown().catch(() => {});
}

// Among those to do, the ones that were passed over come round again.
async function moveOn() {
  const later = ids.slice(index() + 1), open = ["todo", "unsure"].includes(filter.view);
  await go(open ? [...later, ...ids.slice(0, index())].find(waits) : later[0] ?? item.id);
  send().then(refresh);
}

function visible() {
  if (mode === "one") {
    const room = Math.floor($("strip").clientWidth / 82) || 8, first = Math.max(0, index() - Math.floor(room / 4));
    return { first, last: first + room };
  }
  const { width, height } = CARDS[mode], { clientWidth, clientHeight, scrollTop } = $("scroller");
  const columns = Math.max(clientWidth > 300 && mode === "grid" ? 2 : 1, Math.floor(clientWidth / width));
  const top = Math.max(0, Math.floor((scrollTop - 20) / height)), rows = Math.ceil(clientHeight / height) + 2;  // a little more, for the Tab key
  return { first: top * columns, last: (top + rows) * columns, columns, height };
}

async function loadShown() {
  const { first, last } = visible();
  await load([...new Set([...ids.slice(first, last + 4), ...item ? [item.id] : []])]);
  showOverview();
}

function showOverview() {
  const one = mode === "one", none = one ? !item : !ids.length;
  $("picture").hidden = $("editor").hidden = $("strip").hidden = !one || none;
  $("overview").hidden = one || none;
  $("empty").hidden = !none;
  say("empty", filter.search || filter.author || filter.folder ? "No image here fits the search." : EMPTY[filter.view] ?? "There are no such images.");
  for (const button of $("modes").children) button.ariaPressed = button.value === mode;
  for (const button of $("views").children) button.ariaPressed = button.value === filter.view;
  say("position", `${(index() + 1).toLocaleString()} of ${ids.length.toLocaleString()}`);
  say("listed", counted(ids.length, "image") + (selected.size ? `, ${selected.size.toLocaleString()} selected` : ""));
  for (const id of ["select-none", "accept-many"]) if ($(id)) $(id).disabled = !selected.size;
  $("back").disabled = index() < 1;
  $("on").disabled = ids.length < 2;
  const place = `#${new URLSearchParams({ ...filter, mode, image: item?.id ?? "" })}`;
  if (place !== location.hash) history.replaceState(null, "", place);
  const { first, last, columns, height } = visible();
  if (!one) $("cards").style.cssText = `--columns: ${columns}; --height: ${height}px;
    height: ${Math.ceil(ids.length / columns) * height}px; padding-top: ${first / columns * height}px`;
  $("cards").className = mode;
  fillWith($(one ? "strip" : "cards"), ids.slice(first, last).map(id => known.get(id) ?? { id }), one ? thumbnail : card);
}

// Elements that have not changed stay, with their pictures and their focus.
function fillWith(parent, items, make) {
  const old = new Map([...parent.children].map(child => [child.dataset.key, child]));
  const children = items.map(one => {
    const key = JSON.stringify([one.id, one.name, one.stamp, one.skipped, one.author, make === card ? one.caption ?? one.drafts?.[0] : !one.caption]);
    const child = old.get(key) ?? (one.name === undefined ? element("li") : make(one));
    child.dataset.key = key;
    child.classList.toggle("current", one.id === item?.id);
    child.classList.toggle("yours", !!one.caption);
    for (const check of child.querySelectorAll("input")) check.checked = selected.has(one.id);
    return child;
  });
  for (const child of old.values()) if (!children.includes(child)) child.remove();
  children.forEach((child, i) => { if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null); });
}

const small = (one, alt) => element("img", { alt, src: store.picture(one, "small") });

function thumbnail(one) {
  return element("li", {}, element("button", { title: one.name, onclick: () => go(one.id) }, small(one, one.name)));
}

function card(one) {
  const draft = one.skipped ? null : one.drafts[0];
  const whose = one.caption ? "Yours" : one.skipped ? "Skipped" : draft ? `Draft by ${one.author ?? "a model"}` : "No draft";
  const text = one.caption ? [one.caption] : draft ? marked(draft.text, draft.doubtful) : [one.problem ?? ""];
  const open = element("button", { onclick: () => go(one.id) }, small(one, ""),
    element("span", { className: "about" },
      element("span", { className: "line" }, element("b", { dir: "auto" }, one.name), element("small", {}, whose)),
      element("span", { className: "text", dir: "auto" }, ...text)));
  const check = element("input", { type: "checkbox", ariaLabel: `Select ${one.name}`, onclick: event => select(one.id, event) });
  return element("li", {}, open, ...$("many") ? [check] : []);
}

function select(id, { shiftKey, target }) {
  const ends = [ids.indexOf(id), shiftKey ? lastSelected : ids.indexOf(id)].sort((a, b) => a - b);
  for (const one of ids.slice(ends[0], ends[1] + 1)) selected[target.checked ? "add" : "delete"](one);
  lastSelected = ids.indexOf(id);
  showOverview();
}

// Scroll to the image that is shown.
function reveal() {
  if (mode === "one") return;
  const { columns, height } = visible();
  $("scroller").scrollTop = Math.floor(index() / columns) * height - $("scroller").clientHeight / 3;
  showOverview();
}

const focusBox = () => mode === "one" && item && box.focus({ preventScroll: true });

function showAs(wanted) {
  mode = wanted;
  showOverview();
  reveal();
  focusBox();
  return loadShown();
}

async function narrow(changes) {
  Object.assign(filter, changes);
  if ($("search").value !== filter.search) $("search").value = filter.search;
  say("notice", "");
  await send();
  await list(false, changes.view ? null : item?.id);
}

let scrolled, typed;
onresize = $("scroller").onscroll = () => {
  showOverview();
  clearTimeout(scrolled);
  scrolled = setTimeout(loadShown, 30);
};
$("search").value = filter.search;
$("search").oninput = () => {
  clearTimeout(typed);
  // A search that begins among the images to do is meant for all of them.
  const view = !filter.search && filter.view === "todo" ? { view: "all" } : {};
  typed = setTimeout(() => narrow({ search: $("search").value, ...view }), 20);
};
for (const button of $("views").children) button.onclick = () => narrow({ view: button.value }).then(focusBox);
for (const button of $("modes").children) button.onclick = () => showAs(button.value);
for (const name of ["author", "folder"]) $(name).onchange = () => narrow({ [name]: $(name).value });

Object.assign(actions, {
  back: () => index() > 0 && go(ids[index() - 1]),
  on: () => go(ids[index() + 1] ?? ids[0]),
});
