// The server's public API. Paths are relative, so the console also works below a proxy's prefix.

const STORED_KEY = "trimtab-key";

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
}

const UNREACHABLE = {
  code: "unreachable",
  detail: "The server does not answer. Check that it is running, and try again.",
};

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

  async fetch(method, path, body, headers = {}) {
    if (key.get()) headers.Authorization = `Bearer ${key.get()}`;
    if (body && !(body instanceof FormData)) {
      headers["Content-Type"] = "application/json";
      body = JSON.stringify(body);
    }
    const response = await fetch(path, { method, headers, body, signal: this.signal }).catch(unreachable);
    if (response.ok) return response;
    const problem = await response.json().catch(() => ({}));
    if (response.status === 401) this.onLocked(problem.detail);
    throw new ApiError(problem.detail ? problem : UNREACHABLE);
  }

  async json(method, path, body) {
    return (await this.fetch(method, path, body)).json().catch(unreachable);
  }

  get(path) {
    return this.json("GET", path);
  }

  async all(path) {
    const items = [];
    for (;;) {
      const page = await this.get(`${path}?limit=1000&offset=${items.length}`);
      items.push(...page.items);
      if (!page.items.length || items.length >= page.total) return items;
    }
  }

  /** The events of `/generate`. `EventSource` can neither post nor send a key. */
  async *stream(body) {
    const response = await this.fetch("POST", "generate", { ...body, stream: true });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ;) {
      const { done, value } = await reader.read().catch(unreachable);
      if (done) throw new ApiError(UNREACHABLE);
      const events = (rest + value).split("\n\n");
      rest = events.pop();
      for (const data of events.map((event) => event.slice("data: ".length))) {
        if (data === "[DONE]") return;
        const event = JSON.parse(data);
        if (event.error) throw new ApiError(event.error);
        yield event;
      }
    }
  }

  /** A concept or an audit once its job has ended. */
  async finished(path, onProgress) {
    let job = await this.get(path);
    while (isPending(job)) {
      onProgress(job);
      // The server does not wait for the job of another model.
      [job] = await Promise.all([this.get(`${path}?wait=1`), pause(500)]);
    }
    return job;
  }
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));
export const isPending = (job) => job.status === "queued" || job.status === "running";

function unreachable(error) {
  throw error.name === "AbortError" ? error : new ApiError(UNREACHABLE);
}
