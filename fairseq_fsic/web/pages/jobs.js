// The model or the tutor, its slow jobs, and what there is to say about all the drafts.
const ENOUGH = 5;  // new captions that make learning worth the wait

const timeLeft = seconds => seconds >= 90 ? `${Math.round(seconds / 60)} minutes` : `${5 * Math.ceil(seconds / 5)} seconds`;

// The next step is the one highlighted button.
function nextStep({ model, tutor, counts }, busy) {
  const learned = model?.captions ?? 0;
  if (busy) return "accept";
  if (!counts.todo) return "hand-out";
  if (!tutor && counts.done - learned >= Math.max(ENOUGH, learned / 2)) return "learn";
  return model && counts.undrafted && counts.done >= ENOUGH ? "caption" : "accept";
}

function statusOf({ model, tutor }, busy) {
  if (tutor) return `Drafts come from ${model.name}, which sees your corrections at once.`;
  if (model) return `Drafts come from ${model.name}${model.score ? `, which scores ${model.score}` : ""}.`;
  if (busy) return "You can go on meanwhile.";
  return SEVERAL ? `Fill in ${ENOUGH} images or more, and press Learn.` : `Correct ${ENOUGH} drafts or more, and press Learn.`;
}

function showJob(job) {
  $("job").hidden = !job;
  if (!job) return;
  const steps = job.total ? `, ${job.done.toLocaleString()} of ${job.total.toLocaleString()}` : "…";
  say("stage", `${job.job ?? "Starting"}${steps}${job.left ? `, about ${timeLeft(job.left)} left` : ""}`);
  if (job.total) Object.assign($("progress"), { max: job.total, value: job.done });
  else $("progress").removeAttribute("value");
}

function showModel() {
  const { job, model, tutor, outcome, problem, resting, counts } = state;
  const busy = !!job && job.name !== "draft", next = nextStep(state, busy);
  showJob(job);
  const canDraft = counts.todo && (model || !SEVERAL);  // the untrained model knows no fields
  $("draft").hidden = !resting || !canDraft;
  $("learn").hidden = tutor;
  $("instruct").hidden = !tutor;
  $("learn").disabled = busy || !counts.done;
  $("caption").disabled = $("rewrite").disabled = busy || !canDraft;
  for (const id of ["accept", "learn", "caption", "hand-out"]) $(id).classList.toggle("first", id === next);
  say("status", statusOf(state, busy));
  say("outcome", problem ?? outcome?.text ?? "");
  $("outcome").className = problem || outcome?.failed ? "bad" : "";
  $("open-report").hidden = outcome?.job !== "report";
  $("report").hidden = !model || busy;
  say("report", outcome?.job === "report" ? "Make it again" : "Make a report");
  say("rewrite", `Also write the other ${counted(counts.todo, "draft")} again`);
  const lacking = `The present model has yet to draft ${counted(counts.undrafted, "image")}. “Caption the rest” does that.`;
  say("lacking", counts.undrafted ? lacking : "");
}

async function loadOverview() {
  const { authors, folders, phrases, tags } = await call("GET", "overview");
  choices("author", "By anyone", [["person", "By you"], ...authors.map(name => [name, name])], authors.length);
  choices("folder", "All folders", folders.map(name => [name, name]), folders.length);
  $("phrases").hidden = !phrases.length;
  draw($("phrases").lastChild, phrases, () => phrases.map(([phrase, share]) => element("button",
    { className: "link", onclick: reporting(() => narrow({ view: "todo", search: `"${phrase}"` }, "list")) },
    `“${phrase}” ${Math.round(100 * share)}%`)));
  await setTagFields(tags);
}

function choices(id, any, options, useful) {
  $(id).hidden = !useful && !filter[id];
  draw($(id), options, () => [["", any], ...options].map(([value, text]) => element("option", { value, selected: value === filter[id] }, text)));
}

async function startJob(name) {
  await send();
  await call("POST", `jobs/${name}`);
  focusBox();
  await refresh();
}

async function keepInstructions() {
  await call("PUT", "instructions", { text: $("instructions").value.toWellFormed() });
  $("instructing").close();
}

async function saveSidecars(suffix) {
  say("written", "Writing…");
  await sendFirst();
  const wanted = new URLSearchParams({ suffix, drafts: $("with-drafts").checked });
  const { written, current, removed, kept } = await call("POST", `sidecars?${wanted}`);
  const advice = (await store.state()).counts.disputed ? " Choose under “Two versions”, and save again." : "";
  say("written", [
    `Wrote ${counted(written, "file")}.`,
    current && `${counted(current, "file")} needed no change.`,
    removed && `Removed ${counted(removed, "outdated caption")}.`,
    kept && `Left ${counted(kept, "file")} with other text alone.${advice}`,
  ].filter(Boolean).join(" "));
}

for (const name of ["learn", "caption", "draft", "report", "stop"]) actions[name] = () => startJob(name);
Object.assign(actions, {
  async instruct() {
    $("instructions").value = (await call("GET", "instructions")).text;
    $("instructing").showModal();
  },
  "keep-instructions": keepInstructions,
  rewrite: () => keepInstructions().then(() => startJob("rewrite")),
  "hand-out"() {
    say("written", "");
    $("saving").showModal();
  },
  sidecars: () => saveSidecars(".txt"),
  xmp: () => saveSidecars(".xmp"),
  menu() { $("menu").ariaExpanded = $("menu").ariaExpanded !== "true"; },
});
