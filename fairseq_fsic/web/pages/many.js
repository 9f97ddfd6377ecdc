// Changing many captions at once: the selected images, or else all that are listed.
const LABELS = { replace: ["Find", "Replace with"], add: [null, "Tag"], remove: ["Tag", null], rename: ["Tag", "New name"] };
let previews = 0, previewing;

const chosen = () => selected.size ? [...selected] : ids;

function asked() {
  const action = $("action").value, [find, by] = LABELS[action];
  return {
    action: action === "replace" ? action : "tag", ids: chosen(), find: find ? $("find").value : "",
    by: by ? $("by").value : "", match: $("match").value, case: $("case").checked,
  };
}

async function preview() {
  const turn = ++previews, action = $("action").value, replaces = action === "replace";
  ["find", "by"].forEach((id, i) => {
    $(id).hidden = $(id).labels[0].hidden = !LABELS[action][i];
    $(id).labels[0].textContent = LABELS[action][i];
    if (replaces) $(id).removeAttribute("list"); else $(id).setAttribute("list", "tags");
  });
  $("match").labels[0].hidden = $("match").parentNode.hidden = !replaces;
  const wanted = asked(), complete = action === "add" ? wanted.by : wanted.find && (action !== "rename" || wanted.by);
  const found = complete ? await call("POST", "many", { ...wanted, preview: true }).catch(error => ({ error })) : {};
  if (turn !== previews) return;
  const { count, yours, some = [], error } = found;
  say("count", error ? `${error.message}.` : count ? `This changes ${counted(count - yours, "draft")} and ${yours.toLocaleString()} of your captions.` : complete ? "This changes nothing." : "");
  $("preview").replaceChildren(...some.map(([name, before, after]) => element("li", { dir: "auto" }, element("small", {}, name), ...difference(before, after))));
  $("apply").disabled = !count;
}

// What both have at their start and their end, with the change between.
function difference(...texts) {
  const [before, after] = texts.map(text => text.split(/(?<=\s)|(?=[,.])/));
  let start = 0, end = 0;
  while (start < before.length && before[start] === after[start]) start++;
  while (end < Math.min(before.length, after.length) - start && before.at(-1 - end) === after.at(-1 - end)) end++;
  const middle = words => words.slice(start, words.length - end).join("");
  return [before.slice(0, start).join(""), element("del", {}, middle(before)), element("ins", {}, middle(after)), before.slice(before.length - end).join("")];
}

async function changeMany(wanted, verb) {
  await send();
  const { count, undo } = await call("POST", "many", wanted);
  if (count) undoable.push(async () => {
    await send();
    const [undone, kept] = await call("POST", `undo/${undo}`);
    await afterMany(`Undid the change of ${counted(undone, "caption")}.${kept ? ` ${kept} had changed again, and stay.` : ""}`);
  });
  await afterMany(`${verb} ${counted(count, "caption")}. Undo takes it back.`);
}

async function afterMany(text) {
  for (const id of known.keys()) if (id !== item?.id && !unsent.has(id)) known.delete(id);
  if (began) began.touched = false;
  selected.clear();
  await list(mode === "one");
  await refresh();
  await loadOverview();
  say("notice", text);
}

async function loadTags() {
  tagCounts = await call("GET", "tags");
  $("tags").replaceChildren(...tagCounts.map(([value, count]) => element("option", { value, label: counted(count, "image") })));
}

$("fields").oninput = () => {
  $("apply").disabled = true;
  previews++;
  clearTimeout(previewing);
  previewing = setTimeout(preview, 150);
};

Object.assign(actions, {
  async many() {
    say("scope", selected.size ? `In the ${counted(selected.size, "selected image")}.` : `In the ${counted(ids.length, "image")} that are listed. Drafts stay drafts.`);
    $("find").value ||= filter.search;
    $("changing").showModal();
    $($("find").hidden ? "by" : "find").focus();
    await send();
    await preview();
  },
  async apply() {
    $("changing").close();
    await changeMany(asked(), "Changed");
    $("find").value = $("by").value = "";
  },
  "accept-many": () => changeMany({ action: "accept", ids: [...selected] }, "Accepted"),
  "select-all": () => { ids.forEach(id => selected.add(id)); showOverview(); },
  "select-none": () => { selected.clear(); showOverview(); },
});
