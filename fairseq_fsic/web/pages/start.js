// The buttons, the keys, and following the store.
let state = null, refreshes = 0, overviewAt = 0;

async function refresh() {
  const turn = ++refreshes, before = state;
  try {
    const found = await store.state();
    if (turn !== refreshes) return;
    state = found;
    unreachable &&= unsent.size > 0;
    for (const button of $("views").children) {
      const count = state.counts[button.value] ?? 0;
      button.lastChild.textContent = count.toLocaleString();
      if (["disputed", "aside", "skipped"].includes(button.value)) button.hidden = !count && filter.view !== button.value;
    }
    if ("job" in state) showModel(state); else $("accept").classList.add("first");
    const ended = before?.job && !state.job;
    if (before && (ended || state.ordered !== before.ordered || state.counts.all !== before.counts.all)) await list(true);
    else if (!item && state.counts[filter.view] && !filter.search && !filter.author && !filter.folder) await list();
    else await loadShown();
    if ("job" in state && (ended || Date.now() - overviewAt > 30000)) { overviewAt = Date.now(); await loadOverview(); }
  } catch (error) {
    if (error.status) say("notice", error.message); else unreachable = true;
  }
  showSaved();
}

const reporting = action => async event => {
  try { await action(event); }
  catch (error) { say($("saving")?.open ? "written" : "notice", error.status ? `That failed: ${error.message}.` : "The server does not answer."); }
};
for (const [id, action] of Object.entries(actions)) $(id).onclick = reporting(action);

// Keys go by their place, so that Caps Lock and other layouts change nothing.
document.onkeydown = event => {
  // An input method or a dialog may have the key.
  if (event.isComposing || event.keyCode === 229 || document.querySelector("dialog[open]")) return;
  const { code, key, altKey, shiftKey, target } = event, control = event.ctrlKey || event.metaKey;
  const draft = item?.drafts[code.replace("Digit", "") - 1];
  const anywhere = { KeyU: actions.undo, KeyF: () => $("search").select(), KeyG: () => showAs(mode === "one" ? "grid" : "one") };
  const action =
    control && !altKey && code === "KeyS" ? actions.download
    : altKey && !control && code in anywhere ? anywhere[code]
    : !item || mode !== "one" || target === frame ? null
    : altKey && !control ? { KeyS: actions.skip, KeyZ: toggleZoom }[code] ?? (draft && (() => take(draft.text, draft)))
    : key === "Enter" && !shiftKey && target === box ? actions.accept
    : key === "Tab" && !shiftKey && target === box && !$("completions").hidden ? () => $("completions").firstChild.click()
    : { PageUp: actions.back, PageDown: actions.on }[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) reporting(() => action())();  // a key that is held must not accept unread drafts
};

(async function start() {
  await sendLeftOver();
  await reporting(() => list(false, +hash.get("image")))();
  focusBox();
  for (;;) {
    if (unsent.size) await send();
    await refresh();
    await new Promise(resolve => setTimeout(resolve, 1000));
  }
})();
