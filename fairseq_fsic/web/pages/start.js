// The buttons, the keys, and following the store.
const USUAL_VIEWS = ["todo", "unsure", "done", "all"];  // the others appear once they have an image
const REFRESH_EVERY = 1000, OVERVIEW_EVERY = 30000;  // milliseconds
let refreshes = 0, overviewAt = 0;

function showCounts() {
  for (const button of $("views").children) {
    const count = state.counts[button.value] ?? 0;
    say(button.lastChild, count.toLocaleString());
    button.hidden = !count && !USUAL_VIEWS.includes(button.value) && filter.view !== button.value;
  }
}

async function refresh() {
  const turn = ++refreshes;
  try {
    const found = await store.state();
    if (turn !== refreshes) return;
    const before = state ?? found, hasEnded = before.job && !found.job, isLive = "job" in found;
    state = found;
    unreachable &&= unsent.length > 0;
    showCounts();
    showSaved();
    if (isLive) {
      showModel();
      followTags();
    } else {
      $("accept").classList.toggle("first", state.counts.todo > 0);
      $("download").classList.toggle("first", !state.counts.todo);
    }
    if (hasEnded || state.ordered !== before.ordered || state.counts.all !== before.counts.all) await list(true);
    else if (!item && state.counts[filter.view] && !isNarrowed()) await list();
    else await loadShown();
    if (isLive && (hasEnded || Date.now() - overviewAt > OVERVIEW_EVERY)) {
      overviewAt = Date.now();
      loadOverview().catch(() => { overviewAt = 0; });
    }
  } catch (error) {
    if (!("status" in error)) throw error;
    if (error.status) say("notice", error.message); else unreachable = true;
    showSaved();
  }
}

for (const [id, action] of Object.entries(actions)) $(id).onclick = reporting(action);

// Keys go by their place, so that Caps Lock and other layouts change nothing.
function actionOfKey({ code, key, altKey, shiftKey, ctrlKey, metaKey, target }) {
  const isEditing = item && mode === "one" && target !== frame, field = activeField();
  if (ctrlKey || metaKey) {
    if (altKey) return null;  // AltGr types a letter
    if (code === "KeyS") return actions.download;
    const hasOwnUndo = target.matches("textarea, input[type=search]");
    if (key.toLowerCase() === "z" && !hasOwnUndo) return shiftKey ? actions.redo : actions.undo;
  } else if (altKey) {
    const draft = isEditing && field.cell.drafts[code.replace("Digit", "") - 1];
    if (draft) return () => field.take(draft.text, draft);
    return {
      KeyU: actions.undo, KeyR: actions.redo, KeyF: () => $("search").select(), KeyG: () => showAs(mode === "one" ? "grid" : "one"),
      ...isEditing && { KeyS: actions.skip, KeyZ: toggleZoom },
    }[code];
  }
  if (!isEditing) return null;
  if (target.matches(".box") && !shiftKey) {
    if (key === "Enter") return actions.accept;
    const completion = field.part(".completions button");
    const boxes = fields.flatMap(one => one.boxes), next = boxes[boxes.indexOf(target) + 1];
    if (key === "Tab" && completion) return () => completion.click();
    if (key === "Tab" && next) return () => next.focus();
  }
  return { PageUp: actions.back, PageDown: actions.on }[key];
}

document.onkeydown = event => {
  // An input method or a dialog may have the key.
  if (event.isComposing || event.keyCode === 229 || document.querySelector("dialog[open]")) return;
  const action = actionOfKey(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) reporting(action)();  // a key that is held must not accept unread drafts
};

(async function start() {
  await reporting(followAddress)(false);
  if (document.activeElement === document.body) focusBox();
  for (;;) {
    if (unsent.length) await send();
    await refresh();
    await new Promise(resolve => setTimeout(resolve, REFRESH_EVERY));
  }
})();
