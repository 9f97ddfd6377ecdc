// The review page. `store` keeps the captions, and users' text only ever becomes text nodes.
const box = $("box"), LISTED = 60, UNSENT = `fsic-unsent:${store.name}:`;
const EMPTY = {
  todo: "Every image has your caption, or is skipped.",
  unsure: "No drafts to check. Press “Caption the folder”, and the least certain ones come first here.",
  done: "No more captions of yours here.",
  skipped: "No more skipped images.",
};
let view = "todo", limit = LISTED, state = { counts: {}, items: [] };
let item = null;  // the image that is shown
let began = null;  // its caption and draft as it was shown
let passed = new Set(), sending = null, timer, asked = 0, unreachable = false;
const trail = [], undone = [], unsent = new Map(), latest = new Map();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Only when it differs, or a screen reader would read it again.
function say(id, text) { if ($(id).textContent !== text) $(id).textContent = text; }

// Saving. Until the store has an edit, the browser holds it too.

function remember(id, edit) {
  if (edit) unsent.set(id, edit); else unsent.delete(id);
  try { edit ? localStorage.setItem(UNSENT + id, JSON.stringify(edit)) : localStorage.removeItem(UNSENT + id); }
  catch { /* leaving the page then asks first */ }
}

function change(target, caption, skipped, wait = 0) {
  Object.assign(target, { caption, skipped });
  latest.set(target.id, target);
  remember(target.id, { caption, skipped, version: target.version });
  clearTimeout(timer);
  timer = setTimeout(send, wait);
  showSaved();
}

function send() {
  return sending ??= sendAll().finally(() => { sending = null; });
}

async function sendAll() {
  for (const [id, edit] of [...unsent]) {
    try {
      const { version, replaced } = await store.save(id, edit), newer = unsent.get(id);
      if (latest.has(id)) latest.get(id).version = version;
      remember(id, newer === edit ? null : { ...newer, version });
      if (replaced) say("notice", `Another tab had written “${replaced}”. It is under Earlier versions.`);
      unreachable = false;
    } catch (error) {
      unreachable = true;
      if (error.refused) say("notice", error.message);
    }
  }
  showSaved();
}

function showSaved() {
  const lost = unsent.size ? "Not saved yet" : "All saved";
  say("saved", unreachable ? `${lost}, and the server does not answer. Start it again` : unsent.size ? "Saving…" : store.saved);
  $("saved").classList.toggle("bad", unreachable);
}

// The image and its caption.

function show(found) {
  const known = found && latest.get(found.id);
  item = known && (unsent.has(found.id) || known.version > found.version) ? known : found && { ...found, ...unsent.get(found.id) };
  $("picture").hidden = $("editor").hidden = !item;
  $("empty").hidden = !!item;
  say("empty", EMPTY[view]);
  showStrip();
  if (!item) return;
  latest.set(item.id, item);
  Object.assign($("photo"), { src: store.picture(item, "large"), alt: `The photograph ${item.name}` });
  zoomTo(1);
  say("name", item.name);
  const facts = [...Object.entries(item.context ?? {}), ...(item.others ?? []).map(text => ["Also", text])];
  $("context").replaceChildren(...facts.flatMap(([name, value]) => [
    element("dt", { dir: "auto" }, name), element("dd", { dir: "auto" }, value),
  ]));
  $("history").open = false;
  $("editor").scrollTop = $("about").scrollTop = 0;
  fill();
  showDrafts();
  const next = state.items.find(one => one.id !== item.id && !passed.has(one.id));
  if (next) new Image().src = store.picture(next, "large");
}

function fill() {
  began = { caption: item.caption, skipped: item.skipped, draft: item.drafts[0], touched: false };
  box.value = item.caption ?? began.draft?.text ?? "";
  box.setSelectionRange(box.value.length, box.value.length);
  showBox();
}

function showBox() {
  const draft = box.value && !item.caption;
  $("editor").classList.toggle("yours", !draft);
  say("whose", draft ? "The model’s draft: correct or accept it" : item.skipped ? "Skipped" : "Your caption");
  const words = began.caption ? [] : began.draft?.doubtful ?? [];
  const escaped = words.map(word => word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"));
  const letter = "[\\p{Script=Latin}\\p{Script=Cyrillic}\\p{Script=Greek}\\p{Script=Arabic}\\p{Script=Hebrew}\\d]";
  const parts = words.length ? box.value.split(new RegExp(`(?<!${letter})(${escaped.join("|")})(?!${letter})`, "iu")) : [box.value];
  $("marks").replaceChildren(...parts.map((part, i) => i % 2 ? element("mark", {}, part) : part), " ");
  const left = new Set(parts.filter((_, i) => i % 2));
  say("doubts", left.size ? `The model is unsure of: ${[...left].join(", ")}` : "");
  $("undo").disabled = !undone.length;
  $("back").disabled = !trail.length;
}

function showDrafts() {
  $("offered").hidden = !item.drafts.length;
  $("drafts").replaceChildren(...item.drafts.map(draft => element("li", {},
    element("button", { dir: "auto", onclick: () => take(draft.text, draft) }, draft.text))));
}

function take(text, draft) {
  began.draft = draft ?? began.draft;
  box.focus({ preventScroll: true });
  box.select();
  document.execCommand("insertText", false, text);  // unlike setting the value, Ctrl+Z undoes this
}

box.oninput = ({ inputType }) => {
  // Undoing selects the text that is back, and the next key would replace it.
  if (inputType === "historyUndo") box.setSelectionRange(box.selectionEnd, box.selectionEnd);
  began.touched = true;
  const unchanged = !began.caption && item.drafts.concat(began.draft ?? []).some(one => one.text === box.value);
  change(item, unchanged || !box.value.trim() ? null : box.value, false, 400);
  showBox();
};

$("history").ontoggle = async () => {
  if (!$("history").open) return;
  await send();
  const edits = await store.history(item.id);
  $("versions").replaceChildren(...edits.map(({ at, caption }) => element("li", {},
    element("button", { dir: "auto", onclick: () => take(caption) }, element("time", {}, new Date(at).toLocaleString()), caption))));
  if (!edits.length) $("versions").append(element("li", {}, "None yet."));
};

// Moving on.

function go(found, { remembered = true, focus = true } = {}) {
  if (item && remembered) trail.push(item);
  if (item) passed.add(item.id);
  say("notice", "");
  show(found);
  if (focus) (item ? box : $("empty")).focus({ preventScroll: true });
}

function following() {
  const others = state.items.filter(one => one.id !== item?.id);
  const waits = one => view === "done" || view === "skipped" || !(latest.get(one.id)?.caption || latest.get(one.id)?.skipped);
  const fresh = others.filter(one => !passed.has(one.id) && waits(one));
  if (fresh.length < 10 && state.items.length >= limit) limit += LISTED;
  if (fresh.length || view === "done" || view === "skipped") return fresh[0];
  passed = new Set();  // those that were passed over come round again
  return others.find(waits);
}

function decide(caption, skipped) {
  undone.push([item, item.caption, item.skipped]);
  change(item, caption, skipped);
  go(following());
  send().then(refresh);
}

const actions = {
  accept: () => box.value.trim() ? decide(box.value, false) : say("notice", "Write a caption first, or skip the image."),
  skip: () => decide(null, true),
  undo() {
    if (!undone.length) return;
    const [target, caption, skipped] = undone.pop();
    change(latest.get(target.id), caption, skipped);
    go(target);
  },
  back: () => trail.length && go(trail.pop(), { remembered: false }),
  on: () => go(following() ?? item),
  async download() {
    await send();
    element("a", store.table($("with-drafts")?.checked)).click();
  },
};

function showStrip() {
  const key = JSON.stringify(state.items.map(one => one.id));
  if ($("strip").dataset.key !== key) {
    const old = new Map([...$("strip").children].map(one => [+one.dataset.id, one])), focused = document.activeElement;
    $("strip").dataset.key = key;
    $("strip").replaceChildren(...state.items.map(one => old.get(one.id) ?? thumbnail(one)));
    if ($("strip").contains(focused)) focused.focus({ preventScroll: true });
  }
  for (const one of $("strip").children) one.firstChild.ariaCurrent = +one.dataset.id === item?.id;
}

function thumbnail({ id, name, ...rest }) {
  const picture = element("img", { loading: "lazy", alt: name, src: store.picture({ id, ...rest }, "small") });
  const made = element("li", {}, element("button", { title: name, onclick: () => go(state.items.find(one => one.id === id)) }, picture));
  made.dataset.id = id;
  return made;
}

$("strip").onscroll = ({ target }) => {
  if (state.items.length >= limit && target.scrollLeft + 2 * target.clientWidth > target.scrollWidth) limit += LISTED;
};

for (const button of $("views").children) button.onclick = async () => {
  [view, limit] = [button.value, LISTED];
  await send();
  await refresh();
  go(state.items[0]);
  passed = new Set();
};

// What the store says.

async function refresh() {
  const turn = ++asked, wanted = view;
  try {
    const found = await store.state({ view, limit, current: item?.id ?? 0 });
    if (wanted !== view || (turn !== asked && state.view === view)) return;
    state = { ...found, view };
    unreachable &&= unsent.size > 0;
  } catch {
    unreachable = true;
  }
  showSaved();
  for (const button of $("views").children) {
    button.ariaPressed = button.value === view;
    button.lastChild.textContent = state.counts[button.value]?.toLocaleString() ?? "";
  }
  showStrip();
  if (state.rounds) showModel();
  if (!item && following()) go(following(), { focus: document.activeElement.matches("body, #empty") });
  else if (item && state.current?.id === item.id) update(state.current);
}

function update(now) {
  const edited = now.version > item.version && !unsent.has(item.id) && !sending;
  const drafted = JSON.stringify(now.drafts) !== JSON.stringify(item.drafts);
  Object.assign(item, edited ? now : { drafts: now.drafts });
  if (drafted) showDrafts();
  // A draft never replaces text that is being read or written.
  if (edited || (drafted && !box.value && !began.touched)) fill();
}

function showModel() {
  const { job, rounds, failure, counts } = state, last = rounds.at(-1), busy = job && job.name !== "draft";
  $("job").hidden = !job;
  $("draft").hidden = !state.resting;
  if (job) say("stage", `${job.job ?? "Starting"}${job.total ? `, ${job.done} of ${job.total}` : "…"}`);
  if (job?.total) Object.assign($("progress"), { max: job.total, value: job.done });
  else $("progress").removeAttribute("value");
  $("learn").disabled = busy || !counts.done;
  $("caption").disabled = busy || !counts.todo;
  $("learn").classList.toggle("first", !busy && counts.done >= 5 + (last ? last.learned + (last.checked ?? 0) : 0));
  say("score", failure ? `That failed: ${failure}` : last ? `Round ${rounds.length} learned from ${last.learned} of your images. ${verdict(last)}`
    : "Caption five images or more, and press Learn.");
}

function verdict({ checked, before, after }) {
  if (after === undefined) return checked === 0 ? "It has no score, as none was kept aside to check it." : "";
  const [old, now] = [before, after].map(Math.round), few = checked < 10 ? ", too few to be sure" : "";
  const moved = before === undefined ? "is" : now > old ? `rose from ${old} to` : now < old ? `fell from ${old} to` : "stayed at";
  return `Its score ${moved} ${now} on ${checked} kept aside${few}.`;
}

if (store.job) {
  const reported = work => async () => {
    try { await send(); await work(); } catch (error) { say($("dialog").open ? "written" : "notice", error.message); }
    refresh();
  };
  for (const name of ["learn", "caption", "draft", "stop"]) actions[name] = reported(async () => {
    await store.job(name);
    if (item) box.focus({ preventScroll: true });
  });
  actions["hand-out"] = () => { say("written", ""); $("dialog").showModal(); };
  actions.close = () => $("dialog").close();
  actions.sidecars = reported(async () => {
    const { written, current, kept } = await store.sidecars($("with-drafts").checked);
    say("written", `Wrote ${written}. ${current} were up to date. ${kept} hold someone else’s text, and were left alone.`);
  });
}
for (const [id, action] of Object.entries(actions)) $(id).onclick = action;

// Keys go by their place, so that Caps Lock and other layouts change nothing.
document.onkeydown = event => {
  if (event.isComposing || event.keyCode === 229 || $("dialog")?.open) return;  // an input method has the key
  const { code, key, altKey, shiftKey } = event, control = event.ctrlKey || event.metaKey;
  const draft = item?.drafts[code.replace("Digit", "") - 1];
  const action =
    control && !altKey && code === "KeyS" ? actions.download
    : altKey && !control && code === "KeyU" ? actions.undo
    : !item || event.target === frame ? null
    : altKey && !control ? { KeyS: actions.skip, KeyZ: toggleZoom }[code] ?? (draft && (() => take(draft.text, draft)))
    : key === "Enter" && !shiftKey && event.target === box ? actions.accept
    : { PageUp: actions.back, PageDown: actions.on }[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();  // a key that is held must not accept unread drafts
};

onbeforeunload = event => { if (unsent.size) event.preventDefault(); };

try {
  for (const key of Object.keys(localStorage).filter(key => key.startsWith(UNSENT)))
    unsent.set(+key.slice(UNSENT.length), JSON.parse(localStorage.getItem(key)));
} catch { /* then none was kept */ }

(async function follow() {
  if (unsent.size) await send();
  await refresh();
  if (!item) show(null);
  setTimeout(follow, 1000);
})();
