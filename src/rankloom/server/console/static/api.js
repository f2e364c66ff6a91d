// Requests to the server that served this page, with the admin key if it has keys.

import { kept } from "./storage.js";

const PATIENCE_S = 20;
const keptKey = kept("key");
let key = keptKey.read();

/** Dispatches "refused" when the server turns down the key in use, or wants one. */
export const access = new EventTarget();
export const hasKey = () => Boolean(key);

export function setKey(value) {
  key = value;
  keptKey.write(value);
}

/**
 * Paths are relative, so that the console also works behind a proxy's prefix.
 * `seconds` may be Infinity, `candidate` is a key to try out, and the other options are those of `fetch`.
 */
export async function exchange(method, path, body, { seconds = PATIENCE_S, candidate, signal, ...options } = {}) {
  const sent = candidate ?? key;
  const headers = {
    ...(sent && { Authorization: `Bearer ${sent}` }),
    ...(body && { "Content-Type": "application/json" }),
    ...options.headers,
  };
  const late = new AbortController();
  const timer = Number.isFinite(seconds) && setTimeout(() => late.abort(), 1000 * seconds);
  let response, text;
  try {
    const either = AbortSignal.any([late.signal, signal].filter(Boolean));
    response = await fetch(path, { ...options, method, headers, signal: either, body: body && JSON.stringify(body) });
    text = await response.text();
  } catch {
    const within = late.signal.aborted ? ` within ${seconds} seconds` : "";
    throw new Error(`The server does not answer${within}. Check that \`rankloom serve\` is still running.`);
  } finally {
    clearTimeout(timer);
  }
  const content = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : text;
  if (response.ok) return { content, headers: response.headers };
  const cause = typeof content?.detail === "string" ? content.detail : `The server answered with ${response.status}.`;
  const needsKey = response.status === 401 || (response.status === 403 && Boolean(sent));
  const error = Object.assign(new Error(cause), { status: response.status, needsKey });
  if (needsKey && !candidate && sent === key) access.dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw error;
}

export const request = async (...given) => (await exchange(...given)).content;
export const describeEngine = (options) => request("GET", "console-api/engine", undefined, options);
