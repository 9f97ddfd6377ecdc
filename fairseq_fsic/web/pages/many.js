// Changing many captions at once: the selected images, or else all that are listed.
const LABELS = { replace: ["Find", "Replace with"], add: [null, "Tag"], remove: ["Tag", null], rename: ["Tag", "New name"] };
let previewing = null, previewTimer, isChanging = false;

function asked() {
  const action = $("action").value, [find, by] = LABELS[action];
  return {
    action: action === "replace" ? action : "tag",
    field: FIELDS[$("in-field").selectedIndex - 1] ?? null,
    find: find ? $("find").value.toWellFormed() : "",
    by: by ? $("by").value.toWellFormed() : "",
    match: $("match").value,
    case: $("case").checked,
    first: action === "add" && $("at-start").checked,
  };
}

function isComplete({ find, by }) {
  const action = $("action").value;
  return action === "replace" ? find : LABELS[action].every((label, i) => !label || [find, by][i].trim());
}

const chosen = () => selected.size ? [...selected] : ids;

function showChoices() {
  const action = $("action").value, replaces = action === "replace";
  ["find", "by"].forEach((id, i) => {
    $(id).hidden = $(id).labels[0].hidden = !LABELS[action][i];
    $(id).labels[0].textContent = LABELS[action][i];
    if (replaces) $(id).removeAttribute("list"); else $(id).setAttribute("list", "tags");
  });
  $("by").placeholder = replaces ? "Nothing, to delete it" : "";
  $("match").labels[0].hidden = $("match").parentNode.hidden = !replaces;
  $("at-start").parentNode.hidden = action !== "add";
  // Tags belong to one field.
  $("in-field").hidden = $("in-field").labels[0].hidden = !SEVERAL;
  $("in-field").options[0].disabled = !replaces;
  if (!replaces && !$("in-field").selectedIndex) $("in-field").selectedIndex = 1 + Math.max(0, FIELDS.indexOf(tagField()));
  draw($("tags"), tagCounts.get(asked().field) ?? [], tags =>
    tags.map(([value, count]) => element("option", { value, label: counted(count, "image") })));
}

// One request at a time, as each may have a large collection to go through.
function preview() {
  clearTimeout(previewTimer);
  return previewing ??= previewLatest().finally(() => { previewing = null; });
}

async function previewLatest() {
  let wanted, found;
  do {
    wanted = asked();
    found = isComplete(wanted) ? await call("POST", "many", { ...wanted, ids: chosen(), preview: true }).catch(error => ({ error })) : {};
  } while (JSON.stringify(wanted) !== JSON.stringify(asked()));
  const { count, yours, some = [], error } = found;
  if (error) say("count", `That cannot be done: ${error.message}.`);
  else if (count) say("count", `This changes ${counted(count - yours, "draft")} and ${yours.toLocaleString()} of your captions.`);
  else say("count", isComplete(wanted) ? "This changes nothing." : "");
  $("preview").replaceChildren(...some.map(({ name, field, before, after }) =>
    element("li", { dir: "auto" }, element("small", {}, field ? `${name}, ${field}` : name), ...difference(before, after))));
  $("apply").disabled = !count;
}

// What both have at their start and their end, with the change between.
function difference(...texts) {
  const [before, after] = texts.map(text => text.match(/[\p{L}\p{N}\p{M}]+|./gsu) ?? []);
  let start = 0, end = 0;
  while (start < before.length && before[start] === after[start]) start++;
  while (end < Math.min(before.length, after.length) - start && before.at(-1 - end) === after.at(-1 - end)) end++;
  const middle = words => words.slice(start, words.length - end).join("");
  return [before.slice(0, start).join(""), element("del", {}, middle(before)), element("ins", {}, middle(after)), before.slice(before.length - end).join("")];
}

async function changeMany(wanted, verb, ifNone) {
  if (isChanging) return;
  isChanging = true;
  try {
    say("count", "Changing…");
    await sendFirst();
    const { count } = await call("POST", "many", { ...wanted, ids: chosen(), tab });
    $("changing").close();
    selected.clear();
    // The tag by which they were listed may be the one that has gone.
    if (wanted.action === "tag" && wanted.find === filter.tag) filter.tag = wanted.by;
    await reload();
    say("notice", count ? `${verb} ${counted(count, "caption")}. Undo takes it back.` : ifNone);
    await loadOverview();
  } finally {
    isChanging = false;
  }
}

async function openChanges(action, find) {
  const scope = selected.size ? counted(selected.size, "selected image") : counted(ids.length, "listed image");
  say("scope", `In the ${scope}. Drafts stay drafts.`);
  $("action").value = action;
  $("in-field").selectedIndex = 0;
  $("find").value = find;
  $("by").value = "";
  $("apply").disabled = true;
  showChoices();
  $("changing").showModal();
  $(action === "add" || (find && action !== "remove") ? "by" : "find").focus();
  await send();
  await preview();
}

$("change").oninput = () => {
  $("apply").disabled = true;
  showChoices();
  clearTimeout(previewTimer);
  previewTimer = setTimeout(preview, 150);
};

$("change").onkeydown = reporting(async event => {
  if (event.key !== "Enter" || event.isComposing || event.repeat || event.target.tagName !== "INPUT") return;
  event.preventDefault();
  if ($("apply").disabled) await preview();
  if (!$("apply").disabled) await actions.apply();
});

Object.assign(actions, {
  many: () => openChanges("replace", filter.search.trim().replace(/^"(.*)"$/, "$1")),
  apply: () => $("changing").open && changeMany(asked(), "Changed", "That changed nothing."),
  "accept-many": () => selected.size && changeMany({ action: "accept" }, "Accepted", "None of them has a draft to accept."),
  "select-all"() {
    for (const id of ids) selected.add(id);
    showOverview();
  },
  "select-none"() {
    selected.clear();
    showOverview();
  },
});
