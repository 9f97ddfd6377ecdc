// Giving a caption whose image is gone to an image that is there.
const TARGETS_SHOWN = 60;
let targetSearches = 0;

// With `isSame` false, the image is not the one that is gone.
async function answer(target, aside, isSame) {
  await sendFirst();
  await call("POST", `images/${target.id}/attach`, { aside: aside.id, same: isSame, tab });
  $("attaching").close();
  const asksOn = ["changed", "aside"].includes(filter.view), stay = isSame ? aside.id : target.id;
  known.clear();
  await list(false, asksOn ? ids[index() + 1] : stay);
  if (!asksOn || !item) await go(stay);
  await refresh();
  say("notice", isSame ? `${target.name} has that caption now. Undo takes it back.` : "That caption stays under “Image gone”.");
}

async function showTargets() {
  const turn = ++targetSearches, search = $("target-search").value, aside = item;
  const found = await store.ids({ view: "targets", search });
  const targets = await store.items(found.slice(0, TARGETS_SHOWN), []);
  if (turn !== targetSearches) return;
  $("targets").replaceChildren(...targets.map(one => listItem(cardOf(one, search, event => isDeliberate(event) && answer(one, aside, true)))));
  const more = `These are ${targets.length} of ${found.length.toLocaleString()}. Search for the others.`;
  say("more-targets", found.length > targets.length ? more : found.length ? "" : "No image fits the search.");
}

$("target-search").oninput = reporting(showTargets);

Object.assign(actions, {
  same: event => isDeliberate(event) && answer(item, item.maybe, true),
  "not-same": event => isDeliberate(event) && answer(item, item.maybe, false),
  attach() {
    say("aside-texts", ownTexts(item));
    $("target-search").value = "";
    $("targets").replaceChildren();
    $("attaching").showModal();
    return showTargets();
  },
});
