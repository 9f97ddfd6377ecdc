// The store of `fsic review`: the server has it all.
async function call(method, path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body) });
  const found = await response.json();
  if (!response.ok) throw Object.assign(new Error(found.error.message), { status: response.status });
  return found;
}

const store = {
  name: location.pathname,
  saved: "All saved",
  state: () => call("GET", "state"),
  ids: filter => call("GET", `ids?${new URLSearchParams(filter)}`),
  items: (ids, next) => call("POST", "items", { ids, next }),
  save: (id, edit) => call("PUT", `images/${id}`, edit),
  history: id => call("GET", `images/${id}/history`),
  picture: (item, size) => `images/${item.id}/${size}?${encodeURIComponent(item.stamp)}`,
  table: drafts => ({ href: `captions.csv?drafts=${drafts}`, download: "captions.csv" }),
};
