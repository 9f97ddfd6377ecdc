// The model or the tutor, its slow jobs, and what there is to say about all the drafts.
const ENOUGH = 5;  // new captions that make learning worth the wait

const timeLeft = seconds => seconds >= 90 ? `${Math.round(seconds / 60)} minutes` : `${5 * Math.ceil(seconds / 5)} seconds`;

function showModel({ job, model, tutor, outcome, problem, resting, counts }) {
  const busy = !!job && job.name !== "draft", fresh = counts.done - (model?.captions ?? 0);
  const undrafted = counts.undrafted;
  $("job").hidden = !job;
  $("draft").hidden = !resting || !counts.todo;
  const steps = job?.total ? `, ${job.done.toLocaleString()} of ${job.total.toLocaleString()}` : "…";
  if (job) say("stage", `${job.job ?? "Starting"}${steps}${job.left ? `, about ${timeLeft(job.left)} left` : ""}`);
  if (job?.total) Object.assign($("progress"), { max: job.total, value: job.done });
  else $("progress").removeAttribute("value");
  $("learn").hidden = !!tutor;
  $("instruct").hidden = !tutor;
  $("learn").disabled = busy || !counts.done;
  $("caption").disabled = $("rewrite").disabled = busy || !counts.todo;
  // The next step is the one highlighted button.
  const next = busy ? "accept" : !counts.todo ? "hand-out" : !tutor && fresh >= Math.max(ENOUGH, (model?.captions ?? 0) / 2) ? "learn"
    : undrafted && counts.done >= ENOUGH && (tutor || model) ? "caption" : "accept";
  for (const id of ["accept", "learn", "caption", "hand-out"]) $(id).classList.toggle("first", id === next);
  say("status", tutor ? `Drafts come from ${tutor}, which sees your corrections at once.`
    : model ? `Drafts come from ${model.name}${model.score ? `, which scores ${model.score}` : ""}.`
    : busy ? "You can go on meanwhile." : `Correct ${ENOUGH} drafts or more, and press Learn.`);
  say("outcome", problem ?? outcome?.text ?? "");
  $("outcome").className = problem || outcome?.failed ? "bad" : "";
  $("open-report").hidden = outcome?.job !== "report";
  $("report").hidden = !model || busy || outcome?.job === "report";
  say("rewrite", `Also write the other ${counted(counts.todo, "draft")} again`);
  say("lacking", undrafted ? `${counted(undrafted, "image")} have no draft from the present model yet. “Caption the rest” writes those.` : "");
}

async function loadOverview() {
  const { authors, folders, phrases, tags } = await call("GET", "overview");
  choices("author", "Written by anyone", [["person", "Written by you"], ...authors.map(name => [name, name])], authors.length);
  choices("folder", "All folders", folders.map(name => [name, name]), folders.length);
  $("phrases").hidden = !phrases.length;
  if ($("phrases").dataset.key !== JSON.stringify(phrases)) $("phrases").lastChild.replaceChildren(...phrases.map(([phrase, share]) => element("button", {
    className: "link", onclick: async () => { await narrow({ view: "todo", search: phrase }); showAs("list"); },
  }, `“${phrase}” ${Math.round(100 * share)}%`)));
  $("phrases").dataset.key = JSON.stringify(phrases);
  if (tags) await loadTags();
}

function choices(id, any, options, useful) {
  $(id).hidden = !useful && !filter[id];
  if ($(id).dataset.key === JSON.stringify(options)) return;
  $(id).dataset.key = JSON.stringify(options);
  $(id).replaceChildren(...[["", any], ...options].map(([value, text]) => element("option", { value }, text)));
  $(id).value = filter[id];
}

async function startJob(name) {
  await send();
  await call("POST", `jobs/${name}`);
  if (item) box.focus({ preventScroll: true });
  await refresh();
}

async function keepInstructions() {
  await call("PUT", "instructions", { text: $("instructions").value });
  $("instructing").close();
}

for (const name of ["learn", "caption", "draft", "report", "stop"]) actions[name] = () => startJob(name);
Object.assign(actions, {
  async instruct() {
    $("instructions").value = (await call("GET", "instructions")).text;
    $("instructing").showModal();
  },
  "keep-instructions": keepInstructions,
  rewrite: () => keepInstructions().then(() => startJob("rewrite")),
  "hand-out": () => { say("written", ""); $("saving").showModal(); },
  async sidecars() {
    say("written", "Writing…");
    await send();
    const { written, current, removed, kept } = await call("POST", `sidecars?drafts=${$("with-drafts").checked}`);
    say("written", [
      `Wrote ${written}.`, current && `${current} were up to date.`, removed && `Removed ${removed} of skipped images.`,
      kept && `${kept} were changed here and in their file: choose under “Two versions”.`,
    ].filter(Boolean).join(" "));
  },
});
