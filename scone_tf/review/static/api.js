// Talks to the server. Addresses are relative, since the page's own holds the token.

const STOPPED = "The server does not answer. If it has stopped, run scone review again, and open the address that it prints.";
const PATIENCE_MILLISECONDS = 15000;

// The server understood the request and declined it, so trying again would not help.
export class Refusal extends Error {}

async function request(address, options, read) {
  let response, content;
  try {
    response = await fetch(address, options);
    content = await (response.ok ? read(response) : response.json().catch(() => ({})));
  } catch {
    throw new Error(STOPPED);
  }
  if (response.ok) return content;
  if (response.status === 403) throw new Error(STOPPED);
  const message = content.error ?? `The server failed (${response.status}). Its terminal says why.`;
  throw response.status < 500 ? new Refusal(message) : new Error(message);
}

export function get(name) {
  return request(`api/${name}`, { signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }, (reply) => reply.json());
}

export function post(name, body, { isLong = false } = {}) {
  const signal = isLong ? null : AbortSignal.timeout(PATIENCE_MILLISECONDS);
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  return request(`api/${name}`, options, (reply) => reply.json());
}

export async function download(name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await request(`export/${name}`, {}, (reply) => reply.blob()));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

export const imageAddress = (id, size = "small") => `images/${encodeURIComponent(id)}/${size}`;
