// The list of images that the filters give, as a strip, a grid or a list. Only what is in sight exists.
const EMPTY = {
  todo: "Every image has your caption, or is skipped.",
  unsure: "There are no drafts to rank. Press “Caption the rest”, and the least certain ones come first here.",
};
const CARDS = { grid: { width: 210, height: 187 + 19 * LINES }, list: { width: Infinity, height: 38 + 19 * LINES } };
const AHEAD = 24;  // images that the server may draft before the person comes to them
const NO_FILTER = { view: "todo", search: "", author: "", folder: "", tag: "", field: "" };
const filter = {}, selected = new Set();
let mode, ids = [], listings = 0, moving = false, lastSelected = 0;
let isNewPlace = false;  // the person has gone somewhere, from where Back returns
let arrivals = 0;  // while the page is on its way to what the address says, it leaves that alone

const index = () => ids.indexOf(item?.id);
const isNarrowed = () => filter.search || filter.author || filter.folder || filter.tag;

// It sets the filters and the mode, and gives the image.
function readAddress() {
  const hash = new URLSearchParams(location.hash.slice(1));
  for (const [name, usual] of Object.entries(NO_FILTER)) filter[name] = hash.get(name) ?? usual;
  mode = hash.get("mode") in CARDS ? hash.get("mode") : "one";
  showFilter();
  return +hash.get("image");
}

function writeAddress() {
  const chosen = Object.entries({ ...filter, mode, image: item?.id }).filter(([, value]) => value);
  const place = `#${new URLSearchParams(chosen)}`;
  if (arrivals || place === location.hash) return;
  history[isNewPlace ? "pushState" : "replaceState"](null, "", place);
  isNewPlace = false;
}

function showFilter() {
  for (const name of ["search", "author", "folder"]) if ($(name).value !== filter[name]) $(name).value = filter[name];
}

// Does the person have yet to deal with it?
function waits(id) {
  const one = known.get(id);
  if (!one) return true;
  const isJudgedFalse = filter.view === "unsure" && cellsOf(one).some(cell => cell.false_parts.length);
  return !one.skipped && (!isWritten(one) || isJudgedFalse);
}

function upcoming() {
  const first = Math.max(0, index());
  return ids.slice(first, first + 400).filter(waits).slice(0, AHEAD);
}

// Ask the store about some items. An edit that it did not have then is newer than its answer.
async function load(wanted) {
  const freshAt = ++clock;
  for (const now of await store.items(wanted, mode === "one" ? upcoming() : [])) {
    const held = known.get(now.id) ?? {}, before = { ...held };
    if (held.freshAt > freshAt || (held.id && unsent.some(edit => edit.id === now.id))) continue;
    known.set(now.id, Object.assign(held, now, { freshAt }));
    if (held === item) update(before);
  }
}

// With `stay`, the image that is shown keeps its place, even if it no longer fits the filters.
async function list(stay = false, wanted = item?.id) {
  const turn = stay ? listings : ++listings, asked = JSON.stringify(filter);
  const found = await store.ids(filter);
  if (turn !== listings || asked !== JSON.stringify(filter)) return;
  const stays = stay && item && mode === "one";
  if (stays && !found.includes(item.id)) {
    const later = new Set(ids.slice(index() + 1)), next = found.findIndex(id => later.has(id));
    found.splice(next < 0 ? found.length : next, 0, item.id);
  }
  ids = found;
  if (!stay) {
    selected.clear();
    $("scroller").scrollTop = 0;
  }
  if (stays) showOverview(); else await moveTo(ids.includes(wanted) ? wanted : ids[0]);
  if (!stay) reveal();
  await loadShown();
}

// After a change that the store has made, to any number of images.
async function reload() {
  for (const id of known.keys()) if (id !== item?.id && !unsent.some(edit => edit.id === id)) known.delete(id);
  await list(true);
  if (item) fillFields();
  await refresh();
}

// Only a move by the person opens the editor, and is one that Back takes back.
async function moveTo(id, byPerson = false) {
  moving = true;
  try {
    if (id && !known.has(id)) await load([id]);
  } finally {
    moving = false;
  }
  if (known.has(id) && !ids.includes(id)) ids.splice(Math.max(0, index()), 0, id);
  if (byPerson) {
    mode = "one";
    isNewPlace = true;
    say("notice", "");
  }
  show(known.get(id));
}

async function go(id) {
  await moveTo(id, true);
  focusBox();
  const main = $("picture").parentNode;
  if (main.getBoundingClientRect().top < 0) main.scrollIntoView();  // on a phone
  const next = known.get(ids[index() + 1]), picture = next && store.picture(next, "large");
  if (picture) new Image().src = picture;
  loadShown().catch(() => {});  // the next refresh says what is wrong
}

// Among those to do, the ones that were passed over come round again.
async function moveOn() {
  const later = ids.slice(index() + 1);
  if (["todo", "unsure"].includes(filter.view)) await go(later.find(waits) ?? ids.slice(0, index()).find(waits));
  else await go(later[0] ?? item.id);
  send().then(refresh);
}

function visible() {
  if (mode === "one") {
    const room = Math.floor($("strip").clientWidth / 82) || 8;
    const first = Math.max(0, Math.min(index() - Math.floor(room / 4), ids.length - room));
    return { first, last: first + room };
  }
  const { width, height } = CARDS[mode], { clientWidth, clientHeight, scrollTop } = $("scroller");
  const columns = Math.max(clientWidth > 300 && mode === "grid" ? 2 : 1, Math.floor(clientWidth / width));
  const top = Math.max(0, Math.floor((scrollTop - 20) / height));
  const rows = Math.ceil(clientHeight / height) + 2;  // a little more, for the Tab key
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
  say("empty", isNarrowed() ? "No image here fits the search." : EMPTY[filter.view] ?? "There are no such images.");
  for (const button of $("modes").children) button.ariaPressed = button.value === mode;
  for (const button of $("views").children) button.ariaPressed = button.value === filter.view;
  say("position", `${(index() + 1).toLocaleString()} of ${ids.length.toLocaleString()}`);
  const tagged = filter.tag ? ` with the tag “${filter.tag}”` : "";
  say("listed", counted(ids.length, "image") + tagged + (selected.size ? `, ${selected.size.toLocaleString()} selected` : ""));
  for (const id of ["select-none", "accept-many"]) if ($(id)) $(id).disabled = !selected.size;
  $("back").disabled = index() < 1;
  $("on").disabled = ids.length < 2;
  writeAddress();
  const { first, last, columns, height } = visible();
  if (!one) $("cards").style.cssText = `--columns: ${columns}; --height: ${height}px;
    height: ${Math.ceil(ids.length / columns) * height}px; padding-top: ${first / columns * height}px`;
  $("cards").className = mode;
  fillWith($(one ? "strip" : "cards"), ids.slice(first, last).map(id => known.get(id) ?? { id }), one ? thumbnail : card);
}

function select(id, { shiftKey, target }) {
  const here = ids.indexOf(id), there = shiftKey ? lastSelected : here;
  for (const one of ids.slice(Math.min(here, there), Math.max(here, there) + 1)) {
    if (target.checked) selected.add(one); else selected.delete(one);
  }
  lastSelected = here;
  showOverview();
}

// Scroll to the image that is shown.
function reveal() {
  if (mode === "one") return;
  const { columns, height } = visible();
  $("scroller").scrollTop = Math.floor(index() / columns) * height - $("scroller").clientHeight / 3;
  showOverview();
}

function showAs(wanted) {
  mode = wanted;
  isNewPlace = true;
  appearedAt = Date.now();
  showOverview();
  reveal();
  focusBox();
  return loadShown();
}

async function narrow(changes, asMode = mode) {
  isNewPlace ||= !(changes.search && filter.search);  // typing on is no new place
  Object.assign(filter, changes);
  mode = asMode;
  showFilter();
  say("notice", "");
  await send();
  await list(false, changes.view ? null : item?.id);
}

// With `anyway`, the address's image is shown even if it has left the list since.
async function followAddress(anyway) {
  const wanted = readAddress(), address = location.hash;
  isNewPlace = false;
  arrivals++;
  try {
    await send();
    await list(false, wanted);
    if (anyway && wanted && mode === "one" && item?.id !== wanted && location.hash === address) await moveTo(wanted);
  } finally {
    arrivals--;
  }
  writeAddress();
}

onpopstate = reporting(async () => {
  document.querySelector("dialog[open]")?.close();
  await followAddress(true);
  focusBox();
});

let scrollTimer, searchTimer;
onresize = $("scroller").onscroll = () => {
  showOverview();
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(reporting(loadShown), 30);
};
$("search").oninput = () => {
  clearTimeout(searchTimer);
  // A search that begins among the images to do is meant for all of them.
  const view = !filter.search && filter.view === "todo" ? { view: "all" } : {};
  searchTimer = setTimeout(reporting(() => narrow({ search: $("search").value, ...view })), 20);
};
for (const button of $("views").children) button.onclick = reporting(() => narrow({ view: button.value }).then(focusBox));
for (const button of $("modes").children) button.onclick = reporting(() => showAs(button.value));
for (const name of ["author", "folder"]) $(name).onchange = reporting(() => narrow({ [name]: $(name).value }));

Object.assign(actions, {
  back: () => index() > 0 && go(ids[index() - 1]),
  on: () => go(ids[index() + 1] ?? ids[0]),
});
