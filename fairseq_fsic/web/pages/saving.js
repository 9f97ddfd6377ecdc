// Saving. Until the store has an edit, the browser holds it too.
// In all these scripts, users' text only ever becomes text nodes.
const UNSENT = `fsic-unsent:${store.name}:`, MOST_CHARACTERS = 20000;
const known = new Map(), unsent = new Map();  // by id: the items, and the edits that are not saved yet
const actions = {}, undoable = [];
let sending = null, timer, unreachable = false;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Only when it differs, or a screen reader would read it again.
function say(id, text) { if ($(id).textContent !== text) $(id).textContent = text; }
const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

function remember(id, edit) {
  const held = unsent.get(id);
  if (edit) unsent.set(id, edit); else unsent.delete(id);
  // Each tab has keys of its own, so that two tabs can hold edits of one caption.
  try { edit ? localStorage.setItem(edit.key, JSON.stringify({ id, ...edit })) : localStorage.removeItem(held.key); }
  catch { /* leaving the page then asks first */ }
}

function change(target, caption, skipped, { wait = 0, continues = false, settles = false } = {}) {
  const waiting = unsent.get(target.id), key = waiting?.key ?? `${UNSENT}${Date.now()}:${Math.random()}`;
  Object.assign(target, { caption, skipped }, settles && { other_version: null });
  remember(target.id, {
    caption, skipped, key, version: target.version,
    continues: continues && (waiting?.continues ?? true), settles: settles || !!waiting?.settles,
  });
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
      if (known.has(id)) known.get(id).version = version;
      remember(id, newer === edit ? null : { ...newer, version });
      if (replaced) say("notice", `This replaced “${replaced}”, which was written elsewhere. It is under Earlier versions.`);
      unreachable = false;
    } catch (error) {
      unreachable = !error.status;
      if (error.status) say("notice", `Not saved: ${error.message}. You wrote “${edit.caption ?? ""}”`);
      if (error.status === 404) remember(id, null);
    }
  }
  showSaved();
}

// What closed tabs left unsaved, the oldest first.
async function sendLeftOver() {
  try {
    for (const key of Object.keys(localStorage).filter(key => key.startsWith(UNSENT)).sort()) {
      const { id, ...edit } = JSON.parse(localStorage.getItem(key));
      await store.save(id, { ...edit, continues: false }).catch(error => { if (error.status !== 404) throw error; });
      localStorage.removeItem(key);
    }
  } catch { /* they stay for the next time */ }
}

function showSaved() {
  const lost = unsent.size ? "Not saved yet" : "All saved";
  say("saved", unreachable ? `${lost}, and the server does not answer. Start it again` : unsent.size ? "Saving…" : store.saved);
  $("saved").classList.toggle("bad", unreachable);
  $("undo").disabled = !undoable.length;
}

actions.undo = async () => {
  await undoable.pop()?.();
  showSaved();
};

actions.download = async () => {
  await send();
  element("a", store.table($("with-drafts")?.checked)).click();
};

onbeforeunload = event => { if (unsent.size) event.preventDefault(); };
