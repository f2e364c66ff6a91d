// rankloom's search client for instantsearch.js. See docs/search/instantsearch.md.
(() => {
  "use strict";

  const SCRIPT_URL = document.currentScript?.src;
  const MOST_HITS = 10_000;
  const SEPARATOR = " > ";
  const BOUNDS = { "<": "lt", "<=": "lte", ">": "gt", ">=": "gte" };
  // Each would narrow the results, so ignoring it would show what the shop meant to hide.
  const UNSUPPORTED = [
    "filters", "tagFilters", "restrictSearchableAttributes", "aroundRadius", "insideBoundingBox", "insidePolygon",
  ];
  const MINUTE = 60_000, DAY = 24 * 60 * MINUTE;
  const SESSION_IDLE = 30 * MINUTE, CREDIT_LASTS = 30 * DAY, LEFT_STANDING = 3_000;
  const MOST_KEPT = 200; // of answers' receipts, of clicked products, and of unsent events

  const listed = (value) => (value == null ? [] : [value].flat());
  const mapValues = (object, change) =>
    Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

  // From InstantSearch's parameters to the body of POST /search

  /** The attribute `category.lvl1` is the second level of the path field `category`. */
  function placeOf(attribute) {
    const [, field, level] = attribute.match(/^(.*?)(?:\.lvl(\d+))?$/s);
    return { field, level: level && Number(level) };
  }

  function facetTest(text) {
    const [, attribute, minus, value] = text.match(/^(.+?):(-?)(.*)$/s) ?? unreadable(text);
    return { field: placeOf(attribute).field, negated: minus === "-", value: value.replace(/^\\-/, "-") };
  }

  function numericTest(text) {
    const [, field, sign, digits] = text.match(/^(.+?)\s*(<=|>=|!=|<|>|=)\s*(\S+)$/) ?? unreadable(text);
    const number = Number.isFinite(Number(digits)) ? Number(digits) : unreadable(text);
    return { field, negated: sign === "!=", value: sign in BOUNDS ? { [BOUNDS[sign]]: number } : number };
  }

  function unreadable(text) {
    throw new Error(`rankloom cannot read the filter "${text}". Write it as brand:acme, or as price<=80.`);
  }

  const quoted = (value) => `"${String(value).replace(/["\\]/g, "\\$&")}"`;
  const joined = (operator, clauses) => (clauses.length > 1 ? `(${operator} ${clauses.join(" ")})` : clauses[0]);

  function clauseOf({ field, value, negated }) {
    const clause = typeof value === "object"
      ? `(range ${quoted(field)} :${Object.entries(value)[0].join(" ")})`
      : `(term ${quoted(field)}:${quoted(value)})`;
    return negated ? `(not ${clause})` : clause;
  }

  /** A field's choices go in `filters`, which its own facet ignores. The rest go in `where`, which none does. */
  function constraintsOf(params) {
    const filters = new Map(), clauses = params.where ? [params.where] : [];
    const anyOf = (tests) => {
      const { field } = tests[0];
      if (filters.has(field) || tests.some((test) => test.negated || test.field !== field)) {
        clauses.push(joined("or", tests.map(clauseOf)));
      } else filters.set(field, tests.map((test) => test.value));
    };
    for (const each of listed(params.facetFilters)) {
      if (!Array.isArray(each)) clauses.push(clauseOf(facetTest(each)));
      else if (each.length) anyOf(each.map(facetTest));
    }
    for (const each of listed(params.numericFilters)) {
      const tests = listed(each).map(numericTest);
      if (!tests.length) continue;
      const [{ field, value }] = tests, held = filters.get(field) ?? [];
      const isRange = (values) => values.length === 1 && typeof values[0] === "object";
      const isOtherEnd = isRange(held) && isRange(tests.map((test) => test.value)) && !(Object.keys(value)[0] in held[0]);
      if (isOtherEnd) Object.assign(held[0], value);
      else anyOf(tests);
    }
    return { filters: Object.fromEntries(filters), where: joined("and", clauses) };
  }

  /** What decides which documents match. */
  function matchingOf(params) {
    const refused = UNSUPPORTED.find((name) => params[name] && params[name].length !== 0);
    if (refused) throw new Error(`rankloom does not take \`${refused}\`. Use \`where\`, as in (term brand:acme).`);
    const query = params.query ?? "", { group, context } = params;
    return { query, prefix: /\S$/.test(query), matching: "close", group, context, ...constraintsOf(params) };
  }

  /** Searches with one key have the same counts in that field. */
  function countsKey(matching, field) {
    const others = Object.entries(matching.filters).filter(([name]) => name !== field);
    return JSON.stringify([field, { ...matching, filters: others.sort(([a], [b]) => (a < b ? -1 : 1)) }]);
  }

  const named = (attributes) => listed(attributes).filter((name) => name !== "*");

  /** `description:20` asks for twenty words. */
  function snippetsOf(params) {
    return named(params.attributesToSnippet).map((each) => {
      const [, name, words] = each.match(/^(.*?)(?::(\d+))?$/s);
      return { name, words: Number(words ?? 10) };
    });
  }

  /** The index `products:-rating,price` sorts. What comes before the colon is only a label. */
  function pageOf(indexName, params, k, offset) {
    const marked = [...named(params.attributesToHighlight), ...snippetsOf(params).map((each) => each.name)];
    const fields = params.attributesToRetrieve?.includes("*") ? undefined : params.attributesToRetrieve;
    return { k, offset, fields, sort: indexName.match(/:(.+)/)?.[1].split(","), highlight: [...new Set(marked)] };
  }

  // From the answer to InstantSearch's results

  const ENTITIES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;" };
  const PLACEHOLDER = "__ais-highlight__";

  function marked(pieces, { highlightPreTag: open = "<mark>", highlightPostTag: close = "</mark>" }) {
    const asText = (text) => {
      // An invisible joiner keeps a text from spelling one of the marks that the widgets look for.
      const inert = text.replace(/(_)(?=_\/?ais-highlight__)|(<)(?=\/?mark>)/g, "$&\u2060");
      // The widgets escape a value just when they ask for their placeholder.
      return open === PLACEHOLDER ? inert : inert.replace(/[&<>"']/g, (character) => ENTITIES[character]);
    };
    const matchedWords = pieces.filter((piece) => piece.match).map((piece) => piece.text);
    const value = pieces.map(({ text, match }) => (match ? open + asText(text) + close : asText(text))).join("");
    return { value, matchLevel: matchedWords.length ? "full" : "none", matchedWords };
  }

  /** So many words, from a little before the first match. */
  function cropped(pieces, count) {
    const text = pieces.map((piece) => piece.text).join(""), words = [...text.matchAll(/\S+/g)];
    if (words.length <= count || count < 1) return pieces;
    let end = 0;
    const placed = pieces.map((piece) => ({ ...piece, start: end, end: (end += piece.text.length) }));
    const matchStart = placed.find((piece) => piece.match)?.start ?? 0;
    const matchWord = words.findIndex((word) => word.index + word[0].length > matchStart);
    const first = Math.max(0, Math.min(matchWord - Math.floor(count / 3), words.length - count));
    const last = words[first + count - 1], from = words[first].index, to = last.index + last[0].length;
    const kept = placed
      .filter((piece) => piece.end > from && piece.start < to)
      .map((piece) => ({ ...piece, text: text.slice(Math.max(from, piece.start), Math.min(to, piece.end)) }));
    return [{ text: first ? "…" : "" }, ...kept, { text: last === words.at(-1) ? "" : "…" }];
  }

  function hitOf({ id, fields, highlights }, params) {
    // A field that was not to be highlighted is given unmarked, since the widgets would show it blank.
    const plain = Object.entries(fields)
      .filter(([, value]) => value !== null && listed(value).every((item) => typeof item !== "object"))
      .map(([name, value]) => [name, [{ text: listed(value).join(", ") }]]);
    const pieces = { ...Object.fromEntries(plain), ...highlights };
    const snippets = snippetsOf(params).map(({ name, words }) => [name, marked(cropped(pieces[name], words), params)]);
    return {
      id,
      ...fields,
      objectID: id,
      _highlightResult: mapValues(pieces, (each) => marked(each, params)),
      _snippetResult: Object.fromEntries(snippets),
    };
  }

  function valuesOf(facet, attribute) {
    const { level } = placeOf(attribute);
    return (facet.values ?? [])
      .map(({ value, count }) => ({ value: String(value), count }))
      .filter(({ value }) => level === undefined || value.split(SEPARATOR).length === level + 1);
  }

  function facetsOf(byAttribute) {
    const ranged = Object.entries(byAttribute).filter(([, facet]) => typeof facet.min === "number");
    return {
      facets: mapValues(byAttribute, (facet, attribute) =>
        Object.fromEntries(valuesOf(facet, attribute).map(({ value, count }) => [value, count]))),
      facets_stats: Object.fromEntries(ranged.map(([attribute, { min, max }]) => [attribute, { min, max }])),
      exhaustiveFacetsCount: true,
    };
  }

  const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

  /** The values that hold the text, whatever their case and accents. */
  function facetHitsOf(facet, params) {
    const wanted = folded(params.facetQuery.trim());
    const hits = valuesOf(facet, params.facetName).filter(({ value }) => folded(value).includes(wanted));
    return hits.slice(0, params.maxFacetHits ?? 10).map(({ value, count }) => {
      const start = folded(value).indexOf(wanted), characters = [...value];
      const [from, to] = [start, start + wanted.length].map((at) =>
        characters.filter((_, index) => folded(characters.slice(0, index + 1).join("")).length <= at).length);
      const pieces = [[0, from], [from, to], [to]].map((span, index) =>
        ({ text: characters.slice(...span).join(""), match: index === 1 }));
      return { value, count, highlighted: marked(pieces, params).value };
    });
  }

  // The log

  /** Shared by the shop's pages and tabs. Where the browser forbids that, it lasts as long as the page. */
  function stored(key, fallback) {
    let inPage;
    return {
      get() {
        try {
          return inPage ?? JSON.parse(localStorage.getItem(key)) ?? fallback;
        } catch {
          return fallback;
        }
      },
      set(value) {
        try {
          localStorage.setItem(key, JSON.stringify(value));
        } catch {
          inPage = value;
        }
      },
    };
  }

  const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, part) => id + part.toString(36), "");

  function createLog(url, post) {
    const session = stored(`rankloom session ${url}`, {});
    const credits = stored(`rankloom credits ${url}`, []); // the search behind each product that was clicked
    const outbox = stored(`rankloom outbox ${url}`, []);
    const receipts = new Map();
    let asked, standing, submitted, timer;

    /** An event waits in the outbox until it is answered, since the page may be gone by then. */
    async function deliver(event) {
      try {
        await post("events", event, true);
      } catch (error) {
        if (!error.isFinal) return;
        console.warn(error.message);
      }
      outbox.set(outbox.get().filter((each) => JSON.stringify(each) !== JSON.stringify(event)));
    }

    function enqueue(event) {
      outbox.set([...outbox.get(), event].slice(-MOST_KEPT));
      return deliver(event);
    }

    function logStanding() {
      const { search_id, receipt } = standing;
      standing = submitted = undefined;
      if (receipt) enqueue({ search_id, doc_id: null, receipt });
    }

    const logIfSubmitted = () => standing && standing.query === submitted && logStanding();
    const logIfEmpty = () => standing?.total === 0 && logStanding();

    // The search box stops its event from bubbling, and tells the client nothing.
    addEventListener("submit", ({ target: form }) => {
      if (form.closest(".ais-RefinementList")) return;
      submitted = form.querySelector("input[type=search]")?.value;
      logIfSubmitted();
    }, true);
    addEventListener("pagehide", logIfEmpty);
    outbox.get().forEach(deliver);

    return {
      sessionId() {
        const { id, time } = session.get(), current = Date.now() - time < SESSION_IDLE ? id : randomId();
        session.set({ id: current, time: Date.now() });
        return current;
      },

      keep({ search_id, receipt }) {
        receipts.set(search_id, receipt);
        if (receipts.size > MOST_KEPT) receipts.delete(receipts.keys().next().value);
      },

      /** Follows the search that the shopper now waits for. */
      async watch(query, pending) {
        clearTimeout(timer);
        [asked, standing] = [pending, undefined];
        if (query !== submitted) submitted = undefined;
        const answer = await pending.catch(() => undefined);
        if (!answer || asked !== pending || !query.trim()) return;
        standing = { ...answer, query };
        timer = setTimeout(logIfEmpty, LEFT_STANDING);
        logIfSubmitted();
      },

      async send(kind, doc_id, search_id) {
        const kept = credits.get().filter((each) => Date.now() - each.time < CREDIT_LASTS);
        const credit = search_id
          ? { doc_id, search_id, receipt: receipts.get(search_id), time: Date.now() }
          : kept.find((each) => each.doc_id === doc_id);
        if (!credit) return; // No search led to it.
        credits.set([...kept.filter((each) => each.doc_id !== doc_id), credit].slice(-MOST_KEPT));
        await enqueue({ search_id: credit.search_id, doc_id, kind, receipt: credit.receipt });
      },
    };
  }

  /** What a call of InstantSearch's insights middleware reports, if anything that the log takes. */
  function kindOf(method, payload) {
    const [, verb] = method.match(/^(clicked|converted|addedToCart|purchased)ObjectIDs/) ?? [];
    if (verb === "purchased" || (verb && payload.eventSubtype === "purchase")) return "purchase";
    if (verb === "addedToCart" || (verb && payload.eventSubtype === "addToCart")) return "cart";
    return verb && "click";
  }

  // The client

  function searchClient({ url, key, userId, log: isLogged = true, ...others } = {}) {
    const [unknown] = Object.keys(others);
    if (unknown) throw new Error(`rankloom.searchClient has no option \`${unknown}\`. It takes url, key, userId and log.`);
    if (!url && !SCRIPT_URL) throw new Error("rankloom.searchClient needs the server's `url`.");
    const base = url ? new URL(url.replace(/\/?$/, "/"), location.href) : new URL(".", SCRIPT_URL);

    async function post(route, body, keepalive = false) {
      const headers = key ? { Authorization: `Bearer ${key}` } : {};
      const response = await fetch(new URL(route, base), { method: "POST", headers, body: JSON.stringify(body), keepalive })
        .catch((cause) => {
          throw new Error(`rankloom did not answer at ${base}. For a page of another origin, it needs keys.`, { cause });
        });
      if (response.ok) return response.json();
      const { detail = response.statusText } = await response.json().catch(() => ({}));
      const isFinal = response.status < 500 && ![408, 429].includes(response.status);
      throw Object.assign(new Error(`rankloom answered ${response.status}: ${detail}`), { isFinal });
    }

    const log = isLogged ? createLog(base, post) : undefined;
    // The facets of the latest searches. The widgets ask again for each one that is refined, and get these.
    let counted = new Map();

    const count = (matching, facets) => post("search", { ...matching, facets, k: 1, fields: [], log: false });

    function facetOf(matching, field) {
      const key = countsKey(matching, field);
      return counted.get(key)?.() ?? count(matching, [field]).then((answer) => answer.facets[field]);
    }

    /** A facet lists only its commonest values. Where that cuts a tree short, count below each chosen level. */
    async function withBranches(facet, matching, field) {
      const levels = facet.more ? matching.filters[field]?.[0].split(SEPARATOR) ?? [] : [];
      const branches = await Promise.all(levels.map(async (_, level) => {
        const value = levels.slice(0, level + 1).join(SEPARATOR);
        const where = joined("and", [...listed(matching.where), clauseOf({ field, value })]);
        const { values } = (await count({ ...matching, where }, [field])).facets[field];
        return values.filter((each) => each.value === value || each.value.startsWith(value + SEPARATOR));
      }));
      return { ...facet, values: [...facet.values ?? [], ...branches.flat()] };
    }

    async function resultOf({ indexName, params = {} }, isFirst) {
      const started = performance.now(), matching = matchingOf(params);
      const attributes = named(params.facets), places = attributes.map(placeOf);
      const fields = [...new Set(places.map((place) => place.field))];
      const facets = async () => facetsOf(Object.fromEntries(await Promise.all(
        attributes.map(async (attribute, at) => [attribute, await facetOf(matching, places[at].field)]))));
      const { hitsPerPage = 20, page = 0 } = params, shared = { index: indexName, query: matching.query, hitsPerPage, page };
      if (hitsPerPage === 0 && params.analytics === false && fields.length) return { ...shared, hits: [], ...await facets() };

      const hasHits = hitsPerPage > 0 && (page + 1) * hitsPerPage <= MOST_HITS;
      const waitsForLog = log && hasHits && params.analytics !== false;
      const pending = !hasHits ? count(matching, fields) : post("search", {
        ...matching,
        ...pageOf(indexName, params, hitsPerPage, page * hitsPerPage),
        facets: fields,
        ...(waitsForLog ? { log: "later", session_id: log.sessionId(), user_id: userId } : { log: false }),
      });
      if (waitsForLog && isFirst) log.watch(matching.query, pending);
      for (const field of fields) {
        const isTree = places.some((place) => place.field === field && place.level !== undefined);
        let facet;
        counted.set(countsKey(matching, field), () => facet ??= pending.then(({ facets }) =>
          (isTree ? withBranches(facets[field], matching, field) : facets[field])));
      }
      const [answer, counts] = await Promise.all([pending, facets()]);
      if (waitsForLog) log.keep(answer);
      return {
        ...shared,
        ...counts,
        hits: hasHits ? answer.hits.map((hit) => hitOf(hit, params)) : [],
        nbHits: answer.total,
        nbPages: hitsPerPage && Math.min(Math.ceil(answer.total / hitsPerPage), Math.floor(MOST_HITS / hitsPerPage)),
        exhaustiveNbHits: !answer.partial,
        processingTimeMS: Math.round(performance.now() - started),
        queryID: waitsForLog ? answer.search_id : undefined,
        corrected: answer.corrected,
      };
    }

    return {
      async search(requests) {
        counted = new Map();
        return { results: await Promise.all(requests.map((request, at) => resultOf(request, at === 0))) };
      },

      searchForFacetValues: (requests) => Promise.all(requests.map(async ({ params }) => {
        const facet = await facetOf(matchingOf(params), placeOf(params.facetName).field);
        return { facetHits: facetHitsOf(facet, params), exhaustiveFacetsCount: !facet.more };
      })),

      /** The `insightsClient` of InstantSearch, through which the widgets report. */
      insights(method, payload) {
        const kind = kindOf(method, payload);
        if (!kind) return;
        payload.objectIDs.forEach((id, at) => log?.send(kind, String(id), payload.objectData?.[at]?.queryID ?? payload.queryID));
      },

      /** On any page of the shop: credits each product to the search in which it was last clicked. */
      async send(kind, ids) {
        if (!["click", "cart", "purchase"].includes(kind)) {
          throw new Error(`rankloom has no event "${kind}". Send click, cart or purchase.`);
        }
        await Promise.all(listed(ids).map((id) => log?.send(kind, String(id))));
      },
    };
  }

  globalThis.rankloom = { searchClient };
})();
