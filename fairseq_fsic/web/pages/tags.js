// The tag panel: each tag with the number of images that have it. A click lists those.
const TAGS_SHOWN = 300;
let tagFields = [], counting = null, countedAt = null;

const tagField = () => tagFields[$("tag-field").selectedIndex];

function setTagFields(names) {
  tagFields = names;
  for (const name of tagCounts.keys()) if (!names.includes(name)) tagCounts.delete(name);
  draw($("tag-field"), names, () => names.map(name => element("option", { selected: name === filter.field }, name)));
  $("tag-field").hidden = names.length < 2;
  $("show-tags").hidden = !names.length && !filter.tag;
  return loadTags();
}

function loadTags() {
  return counting ??= countTags().finally(() => { counting = null; });
}

async function countTags() {
  countedAt = state?.generation;
  for (const field of tagFields) tagCounts.set(field, await call("GET", `tags?${new URLSearchParams({ field })}`));
  showTags();
}

// While the panel is open, its counts follow each change.
function followTags() {
  if (filter.tag) $("tag-panel").hidden = false;  // or nothing would say why images are left out
  showTags();
  if (!$("tag-panel").hidden && countedAt !== state.generation) loadTags().catch(() => {});
}

function showTags() {
  $("show-tags").ariaPressed = !$("tag-panel").hidden;
  if ($("tag-panel").hidden) return;
  const all = tagCounts.get(tagField()) ?? [], typed = folded($("tag-search").value.trim());
  const fitting = typed ? all.filter(([tag]) => folded(tag).includes(typed)) : all, shown = fitting.slice(0, TAGS_SHOWN);
  draw($("tag-list"), shown, () => shown.map(([tag, count]) => listItem(element("button",
    { className: "line", value: tag, style: `--share: ${100 * count / all[0][1]}%`, onclick: reporting(() => chooseTag(tag)) },
    element("bdi", {}, tag), " ", element("small", {}, count.toLocaleString())))));
  for (const button of $("tag-list").querySelectorAll("button")) button.ariaPressed = button.value === filter.tag;
  say("more-tags", fitting.length > shown.length ? `The commonest ${shown.length} of ${fitting.length.toLocaleString()}` : counted(fitting.length, "tag"));
  $("rename-tag").disabled = $("remove-tag").disabled = !filter.tag;
}

// Choosing it again lists all the images.
async function chooseTag(tag) {
  if (tag === filter.tag) await narrow({ tag: "" });
  else await narrow({ view: "all", tag, field: tagField() }, mode === "one" ? "grid" : mode);
  showTags();
}

$("tag-search").oninput = showTags;
$("tag-field").onchange = reporting(() => chooseTag(filter.tag));

Object.assign(actions, {
  async "show-tags"() {
    $("tag-panel").hidden = !$("tag-panel").hidden;
    if ($("tag-panel").hidden && filter.tag) await narrow({ tag: "" });
    followTags();
    await loadShown();
  },
  "add-tag": () => openChanges("add", ""),
  "rename-tag": () => openChanges("rename", filter.tag),
  "remove-tag": () => openChanges("remove", filter.tag),
});
