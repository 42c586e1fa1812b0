// Requests to the broker that served this page.

/**
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<unknown>}
 */
async function request(path, options) {
  // The page's own URL may hold a password, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The broker does not answer.");
  });
  if (!response.ok) throw new Error((await response.text()).trim() || `HTTP ${response.status}`);
  return response.json();
}

/**
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Calls[Name][0]} input
 * @param {AbortSignal} [signal]
 * @returns {Promise<Calls[Name][1]>}
 */
export function call(name, input, signal) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(input),
    signal,
  };
  return /** @type {Promise<Calls[Name][1]>} */ (request(`api/${name}`, options));
}

/** @param {AbortSignal} signal */
export const fetchStatus = (signal) => /** @type {Promise<Status>} */ (request("status.json", { signal }));

/**
 * @template Answer
 * @param {Calls["registry"][0]["method"]} method
 * @param {string} target
 * @param {object} [body]
 */
export const registry = (method, target, body) =>
  /** @type {Promise<Answer>} */ (call("registry", { method, target, body }));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Ends early if `signal` is aborted.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      signal.removeEventListener("abort", end);
      resolve();
    };
    signal.addEventListener("abort", end);
    setTimeout(end, ms);
  });
}
