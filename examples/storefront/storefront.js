// The client asks the server that index.html loaded it from. Never put the admin key in a page.
const client = window.rankloom?.searchClient({ key: "example-public-key" });

const $ = (selector) => document.querySelector(selector);
const money = new Intl.NumberFormat("en-GB", { style: "currency", currency: "GBP" });
const priceOf = (hit) => (hit.price == null ? "" : money.format(hit.price));
const isSoldOut = (hit) => /^(false|no|0)$/i.test(hit.in_stock); // A field is spelt as its file spelt it.

function showError(error) {
  console.error(error);
  $("#error").hidden = false;
}

// Values in an `html` template stay text. A template that is a plain string would run a product's markup.
function card(hit, { html, components, sendEvent }) {
  const addToCart = (event) => {
    sendEvent("conversion", hit, "Added to cart", { eventSubtype: "addToCart" });
    event.target.textContent = "Added ✓"; // Your own cart goes here.
  };
  return html`
    <a href="?product=${encodeURIComponent(hit.objectID)}">
      <img src=${hit.image} alt="" loading="lazy" />
      <h2>${components.Highlight({ hit, attribute: "title" })}</h2>
    </a>
    <p class="description">${components.Snippet({ hit, attribute: "description" })}</p>
    <p class="figures">
      <span class="price">${priceOf(hit)}</span>
      ${hit.rating != null && html`<span aria-label="Rated ${hit.rating} of 5">★ ${Number(hit.rating).toFixed(1)}</span>`}
    </p>
    ${isSoldOut(hit) ? html`<button disabled>Sold out</button>` : html`<button onClick=${addToCart}>Add to cart</button>`}`;
}

function showResults() {
  const { widgets } = instantsearch;
  const search = instantsearch({
    indexName: "products",
    searchClient: client,
    insights: { insightsClient: client.insights }, // Sends each click on a hit.
    routing: true,
    future: { preserveSharedStateOnUnmount: true },
  });
  const panel = (header, widget) =>
    widgets.panel({ templates: { header: () => header }, hidden: ({ canRefine }) => !canRefine })(widget);
  const chipLabel = ({ attribute, label }) =>
    ({ in_stock: "In stock", price: `Price ${label}` })[attribute] ?? label.replace(/^\\-/, "-"); // The widget escapes a minus.

  search.addWidgets([
    widgets.configure({ hitsPerPage: 12, attributesToHighlight: ["title"], attributesToSnippet: ["description:16"] }),
    widgets.searchBox({ container: "#search-box", placeholder: "Search boots, jackets, sofas…" }),
    panel("Department", widgets.hierarchicalMenu)({ container: "#category", attributes: ["category.lvl0", "category.lvl1"] }),
    panel("Brand", widgets.refinementList)({
      container: "#brand",
      attribute: "brand",
      sortBy: ["name"],
      searchable: true,
      searchablePlaceholder: "Find a brand",
    }),
    panel("Colour", widgets.refinementList)({ container: "#colour", attribute: "colour", sortBy: ["name"] }),
    panel("Price", widgets.rangeInput)({ container: "#price", attribute: "price" }),
    panel("Features", widgets.refinementList)({ container: "#features", attribute: "features", operator: "and", sortBy: ["name"] }),
    widgets.toggleRefinement({ container: "#in-stock", attribute: "in_stock", templates: { labelText: () => "In stock only" } }),
    widgets.currentRefinements({
      container: "#chosen",
      transformItems: (items) =>
        items.map((item) => ({ ...item, refinements: item.refinements.map((each) => ({ ...each, label: chipLabel(each) })) })),
    }),
    widgets.clearRefinements({ container: "#clear", templates: { resetLabel: () => "Clear all" } }),
    widgets.sortBy({
      container: "#sort",
      items: [
        { value: "products", label: "Best match" },
        { value: "products:price", label: "Lowest price" },
        { value: "products:-price", label: "Highest price" },
        { value: "products:-rating,price", label: "Best rated" },
      ],
    }),
    widgets.stats({
      container: "#stats",
      templates: {
        text({ nbHits }, { html }) {
          const corrected = search.mainIndex.getResults()?.corrected;
          return html`${nbHits.toLocaleString()} ${nbHits === 1 ? "product" : "products"}${corrected && html` for <b>${corrected}</b>`}`;
        },
      },
    }),
    widgets.hits({
      container: "#hits",
      templates: {
        item: card,
        empty: ({ query }, { html }) => html`<h2>Nothing found${query && ` for “${query}”`}</h2><p>Try other words, or fewer filters.</p>`,
      },
    }),
    widgets.pagination({ container: "#pages", padding: 2, showFirst: false, showLast: false }),
  ]);
  search.on("error", ({ error }) => showError(error));
  search.on("render", () => search.status === "idle" && ($("#error").hidden = true));
  search.start();
  $("#results").hidden = false;
}

// Stands in for your own product page and checkout. They need only the client, and `client.send`.
async function showProduct(id) {
  const params = { facetFilters: [`id:${id}`], analytics: false };
  const [hit] = (await client.search([{ indexName: "products", params }])).results[0].hits;
  if (!hit) return location.replace("./");
  document.title = $("#product h1").textContent = hit.title;
  $("#product img").src = hit.image ?? "";
  $("#product .price").textContent = priceOf(hit);
  $("#product .description").textContent = hit.description;
  for (const [button, kind, thanks] of [["#cart", "cart", "Added to your cart."], ["#buy", "purchase", "Thank you for your order."]]) {
    $(button).disabled = isSoldOut(hit);
    $(button).onclick = () => {
      client.send(kind, [id]);
      $("#thanks").textContent = thanks;
    };
  }
  $("#product").hidden = false;
}

const product = new URLSearchParams(location.search).get("product");
if (!client) showError("rankloom's client did not load. Is the server running at the address in index.html?");
else if (!window.instantsearch) showError("instantsearch.production.min.js is not in this folder.");
else if (product) showProduct(product).catch(showError);
else showResults();
