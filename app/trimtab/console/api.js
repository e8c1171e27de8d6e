// The server's public API. Paths are relative, so the console also works below a proxy's prefix.

const STORED_KEY = "trimtab-key";
const PATIENCE = 5000; // milliseconds without a word, after which the server is asked whether it is there

export const key = {
  get: () => sessionStorage.getItem(STORED_KEY),
  set: (secret) => sessionStorage.setItem(STORED_KEY, secret),
  forget: () => sessionStorage.removeItem(STORED_KEY),
};

export class ApiError extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }

  /** Whether the same request may well succeed a little later. */
  get mayPass() {
    return this.problem.status >= 500 || this.problem.status === 429;
  }
}

/** For what the console itself finds wrong with a form. */
export function refuse(detail) {
  throw new ApiError({ detail });
}

const absent = (detail) => new ApiError({ status: 503, detail });
const unreachable = () => absent("The server does not answer. Check that it is running, and try again.");

export class Api {
  /** Every request ends when `signal` does. `onLocked` hears that a key is needed. */
  constructor(signal, onLocked) {
    this.signal = signal;
    this.onLocked = onLocked;
  }

  /** The same, for requests that `signal` may end too. */
  until(signal) {
    return new Api(AbortSignal.any([this.signal, signal]), this.onLocked);
  }

  /** The same, for a change that must arrive even if its view is left. */
  lasting() {
    return new Api(new AbortController().signal, this.onLocked);
  }

  /** Gives the response, and the way to wait for its body. */
  async fetch(method, path, body, headers = {}) {
    const isFile = body instanceof FormData;
    if (key.get()) headers.Authorization = `Bearer ${key.get()}`;
    if (body && !isFile) {
      headers["Content-Type"] = "application/json";
      body = JSON.stringify(body);
    }
    const request = new AbortController();
    const signal = AbortSignal.any([this.signal, request.signal]);
    // A file may fill the line for a while, and so hold up the question.
    const wait = (promise, limit) => unlessFrozen(promise, request, (isFile ? 12 : 2) * PATIENCE, limit);
    const response = await wait(fetch(path, { method, headers, body, signal }));
    if (response.ok) return { response, wait };
    const answer = await wait(response.json().catch(() => ({})));
    const detail = answer.detail ?? answer.error?.message; // under /v1, errors have OpenAI's shape
    if (response.status === 401 && response.headers.has("WWW-Authenticate")) this.onLocked(detail);
    throw detail ? new ApiError({ ...answer, detail, status: response.status }) : unreachable();
  }

  async json(method, path, body) {
    const { response, wait } = await this.fetch(method, path, body);
    return wait(response.json());
  }

  get(path, query = {}) {
    const search = String(new URLSearchParams(query));
    return this.json("GET", search ? `${path}?${search}` : path);
  }

  async all(path, query = {}) {
    const items = [];
    for (;;) {
      const page = await this.get(path, { ...query, limit: 1000, offset: items.length });
      items.push(...page.items);
      if (!page.items.length || items.length >= page.total) return items;
    }
  }

  async blob(path, Accept) {
    const { response, wait } = await this.fetch("GET", path, null, { Accept });
    return wait(response.blob());
  }

  /** A stream's events, which may be `silence` ms apart. `EventSource` can neither post nor send a key. */
  async *stream(path, body, silence) {
    const { response, wait } = await this.fetch("POST", path, { ...body, stream: true });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ;) {
      const { done, value } = await wait(reader.read(), silence);
      if (done) throw unreachable();
      const events = (rest + value).split("\n\n");
      rest = events.pop();
      for (const data of events.map((event) => event.slice("data: ".length))) {
        if (data === "[DONE]") return;
        const event = JSON.parse(data);
        if (event.error) throw new ApiError({ detail: event.error.message, ...event.error });
        yield event;
      }
    }
  }
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
export const isPending = (job) => job.status === "queued" || job.status === "running";

/** A slow answer is waited for as long as the server shows that it is there, up to `limit`. */
async function unlessFrozen(promise, request, allowed, limit = Infinity) {
  const deadline = Date.now() + limit;
  let settled = false;
  const look = async () => {
    const probe = fetch("health/live", { signal: AbortSignal.timeout(allowed), cache: "no-store" });
    const frozen = await probe.then(
      () => Date.now() > deadline,
      () => true,
    );
    if (settled) return;
    if (frozen) request.abort(absent("The server has stopped answering. Try again in a while."));
    else timer = setTimeout(look, PATIENCE);
  };
  let timer = setTimeout(look, PATIENCE);
  try {
    return await promise;
  } catch (error) {
    throw request.signal.reason ?? (error.name === "AbortError" ? error : unreachable());
  } finally {
    settled = true;
    clearTimeout(timer);
  }
}
