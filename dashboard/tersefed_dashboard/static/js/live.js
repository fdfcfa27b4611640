// One stream of server-sent events that keeps the documents of the current view up to date.

const RETRY_MS = 700;
const SILENCE_MS = 20000;

export class Live {
  /** By event name, as in "status", "3/curve" or "site/north". What does not exist is null. */
  documents = {};
  /** Null while all is well, or else {where: "coordinator" | "dashboard" | "token", text}. */
  trouble = null;
  #changed;
  #url;
  #names = [];
  #source;
  #timer;

  constructor(changed) {
    this.#changed = changed;
    // Browsers allow six connections to a host, so a hidden tab gives its own back.
    document.addEventListener("visibilitychange", () => this.#connect());
  }

  follow({ runs = [], parts = [], ...options }) {
    const query = new URLSearchParams([
      ...Object.entries(options).filter(([, value]) => value != null),
      ...runs.map((run) => ["run", run]),
      ...parts.map((part) => ["part", part]),
    ]);
    if (this.#url === `api/stream?${query}`) return;
    this.#url = `api/stream?${query}`;
    this.#names = ["status", ...runs.flatMap((run) => parts.map((part) => `${run}/${part}`))];
    if (options.site) this.#names.push(`site/${encodeURIComponent(options.site)}`);
    for (const name of Object.keys(this.documents)) {
      if (!this.#names.includes(name)) delete this.documents[name];
    }
    this.#connect();
  }

  #connect() {
    this.#source?.close();
    clearTimeout(this.#timer);
    if (document.hidden) return;
    const source = (this.#source = new EventSource(this.#url));
    const on = (name, take) =>
      source.addEventListener(name, (event) => {
        this.#after(SILENCE_MS, () => this.#lost(source));
        take(JSON.parse(event.data));
        this.#changed();
      });
    for (const name of this.#names) on(name, (content) => (this.documents[name] = content));
    on(
      "link",
      ({ trouble }) => (this.trouble = trouble && { where: "coordinator", text: trouble }),
    );
    source.onerror = () => this.#lost(source);
    this.#after(SILENCE_MS, () => this.#lost(source));
  }

  /** An EventSource does not say why it failed, and gives up on a proxy's error page. */
  async #lost(source) {
    source.close();
    const answer = await fetch("api/sites", { signal: AbortSignal.timeout(8000) }).catch(() => {});
    if (source !== this.#source) return;
    this.trouble = { where: answer?.status === 401 ? "token" : "dashboard" };
    this.#changed();
    this.#after(RETRY_MS, () => this.#connect());
  }

  #after(milliseconds, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, milliseconds);
  }
}
