// The store of `fsic review`: the server has it all. An error's status is 0 if no answer came.
async function call(method, path, body) {
  const request = { method, headers: { "Content-Type": "application/json" }, body: body && JSON.stringify(body) };
  let response, found;
  try {
    response = await fetch(path, request);
    found = await response.json();
  } catch {
    throw Object.assign(new Error("the server does not answer"), { status: 0 });
  }
  if (!response.ok) throw Object.assign(new Error(found.error.message), { status: response.status });
  return found;
}

const store = {
  name: location.pathname,
  saved: "All saved",
  state: () => call("GET", `state?${new URLSearchParams({ tab })}`),
  ids: filter => call("GET", `ids?${new URLSearchParams(filter)}`),
  items: (ids, next) => call("POST", "items", { ids, next }),
  save: edit => call("PUT", `images/${edit.id}`, edit),
  travel: direction => call("POST", `steps/${direction}`, { tab }),
  history: (id, field) => call("GET", `images/${id}/history?${new URLSearchParams({ field })}`),
  picture: (one, size) => one.stamp && `images/${one.id}/${size}?${encodeURIComponent(one.stamp)}`,
  table: drafts => ({ href: `captions.csv?drafts=${drafts}`, download: "captions.csv" }),
};
