// Talks to the server. Addresses are relative, since the page's own holds the token.

export const NONE = 0; // The label of an image that is of no class.

const STOPPED =
  "The server does not answer. All that was shown as done is saved. " +
  "Run scone review again, and open the address that it prints.";

async function request(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(STOPPED);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server failed (${response.status}). Its terminal says why.`);
}

export async function get(name, parameters = {}) {
  return (await request(`api/${name}?${new URLSearchParams(parameters)}`)).json();
}

export async function post(name, body) {
  const headers = { "Content-Type": "application/json" };
  return (await request(`api/${name}`, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

export async function download(name) {
  const file = await (await request(`export/${name}`)).blob();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

export const imageAddress = (id, size = "small") => `images/${id}/${size}`;
