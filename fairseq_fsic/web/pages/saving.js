// Saving, Undo and Redo. Until the store has an edit, the browser holds it too.
const UNSENT = `fsic-edit:${store.name}:`;
const known = new Map();  // the items, by id
const unsent = [];  // the edits that the store does not have yet, the oldest first
let clock = 0;  // it puts edits and answers in order, so that an old answer undoes no edit
let state = null;  // what the store last said about the whole project
let sending = null, onItsWay = null, sendTimer, unreachable = false, travelling = Promise.resolve();

// Edits in a row with the same `step` are one step of Undo.
function change(target, { step = unique(), cells = {}, skipped }, wait = 0) {
  for (const [field, cell] of Object.entries(cells)) cell.seen = target.cells[field].texts;
  applyEdit(target, { cells, skipped });
  target.freshAt = ++clock;
  let edit = unsent.at(-1);
  if (edit?.step !== step || edit === onItsWay) {
    edit = { key: `${UNSENT}${Date.now()}:${String(clock).padStart(9, "0")}:${tab}`, id: target.id, tab, step, cells: {} };
    unsent.push(edit);
  }
  for (const [field, cell] of Object.entries(cells)) {
    const { seen, continues } = edit.cells[field] ?? cell;
    edit.cells[field] = { ...cell, seen, continues };
  }
  edit.skipped = skipped ?? edit.skipped;
  inStorage(() => localStorage.setItem(edit.key, JSON.stringify(edit)));
  clearTimeout(sendTimer);
  sendTimer = setTimeout(send, wait);
  showSaved();
}

function inStorage(action) {
  try { action(); } catch { /* the browser allows none, and leaving the page then asks first */ }
}

function send() {
  return sending ??= sendAll().finally(() => { sending = null; });
}

// An edit that fails holds up only the later ones of its own image.
async function sendAll() {
  const failed = new Set();
  while (onItsWay = unsent.find(edit => !failed.has(edit.id))) {
    const edit = onItsWay;
    try {
      const { replaced } = await store.save(edit);
      if (replaced.length) say("notice", `This replaced “${replaced.join("”, “")}”, which was written elsewhere. It is under Earlier versions.`);
      unreachable = false;
      forget(edit);
      if (state) Object.assign(state, { undo: true, redo: false });
    } catch (error) {
      unreachable = !error.status;
      const texts = Object.values(edit.cells).flatMap(cell => cell.texts);
      if (error.status) say("notice", `Not saved: ${error.message}. You wrote “${texts.join("”, “")}”`);
      if (error.status === 404) forget(edit); else failed.add(edit.id);
    }
  }
  showSaved();
}

function forget(edit) {
  unsent.splice(unsent.indexOf(edit), 1);
  inStorage(() => localStorage.removeItem(edit.key));
  if (known.has(edit.id)) known.get(edit.id).freshAt = ++clock;
}

// For whatever must come after the person's edits, and would do harm before them.
async function sendFirst() {
  await send();
  if (unsent.length) throw Object.assign(new Error("your last change is not saved yet"), { status: unreachable ? 0 : 409 });
}

// What closed tabs left unsaved.
inStorage(() => {
  const keys = Object.keys(localStorage).filter(key => key.startsWith(UNSENT)).sort();
  unsent.push(...keys.map(key => JSON.parse(localStorage.getItem(key))));
});

function showSaved() {
  const progress = unsent.length ? "Not saved yet" : "All saved";
  if (unreachable) say("saved", `${progress}, and the server does not answer. Start it again`);
  else say("saved", unsent.length ? "Saving…" : store.saved);
  $("saved").classList.toggle("bad", unreachable);
  $("undo").disabled = !state?.undo && !unsent.length;
  $("redo").disabled = !state?.redo || unsent.length > 0;
}

async function travel(direction) {
  await sendFirst();
  const { count, left, first } = await store.travel(direction);
  await reload();
  if (count === 1 && mode === "one") await go(first);
  const verb = direction === "undo" ? "Undid" : "Redid";
  const stay = `${counted(left, "image")} changed again elsewhere, and ${left === 1 ? "stays" : "stay"} so.`;
  if (count) say("notice", `${verb} the change of ${counted(count, "image")}.${left ? ` ${stay}` : ""}`);
  else say("notice", `Nothing was ${direction}ne.${left ? ` ${stay}` : ""}`);
}

for (const direction of ["undo", "redo"]) {
  actions[direction] = () => travelling = travelling.then(reporting(() => travel(direction)));
}

actions.download = async () => {
  await sendFirst();
  element("a", store.table($("with-drafts")?.checked)).click();
};

onbeforeunload = event => { if (unsent.length) event.preventDefault(); };
