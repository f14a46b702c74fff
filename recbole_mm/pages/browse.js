// Titles and ids come from the user's data. They enter the page only through textContent and title.

const TOP = 12;
const TYPING_PAUSE_MS = 200;
const SOURCES = {
  user: "Recommended for this user",
  history: "Recommended from the history",
  popular: "Popular items",
};

// The token is kept in memory alone, and sent only as a header.
const state = { token: "", user: null, clicked: [] };
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, { query, body } = {}) {
  const headers = state.token ? { Authorization: `Bearer ${state.token}` } : {};
  const post = body && {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, { headers, ...post });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(refusal.error), { status: response.status });
}

function say(text) {
  Object.assign(byId("message"), { textContent: text, hidden: !text });
}

// Answers can overtake each other, so only that of the latest call is drawn.
function view(load, draw) {
  let latest = 0;
  return async () => {
    const turn = ++latest;
    try {
      const loaded = await load();
      if (turn === latest) draw(loaded);
    } catch (error) {
      if (turn === latest) say(error.message);
    }
  };
}

function cardButton(card, onclick) {
  const picture = card.photo
    ? element("img", { alt: "", src: `data:image/jpeg;base64,${card.photo}` })
    : element("span", { className: "blank", textContent: "no photo" });
  const score = card.score === undefined ? "" : ` · ${card.score.toPrecision(3)}`;
  return element(
    "button",
    { className: "card", title: `${card.item_id}\n${card.title}`, onclick: () => onclick(card) },
    picture,
    element("span", { className: "name", textContent: card.title }),
    element("span", { className: "note", textContent: card.item_id + score }),
  );
}

function fill(container, nodes) {
  const nothing = element("span", { className: "note", textContent: "None found." });
  container.replaceChildren(...(nodes.length ? nodes : [nothing]));
}

function shelf(id, heading, cards, onclick = addClick) {
  const section = byId(id);
  section.hidden = !cards;
  section.querySelector("h3").textContent = heading;
  fill(section.querySelector(".cards"), (cards ?? []).map((card) => cardButton(card, onclick)));
}

async function withCards(list) {
  const scores = new Map(list.items.map((item) => [item.item_id, item.score]));
  const cards = await call("browse/cards", { body: { items: [...scores.keys()] } });
  return { ...list, cards: cards.map((card) => ({ ...card, score: scores.get(card.item_id) })) };
}

// A model that reads no content knows nothing of an item without interactions.
function noneIfUnknown(error) {
  if (error.status !== 404) throw error;
  return { cards: [] };
}

const showLists = view(
  () => {
    const { user, clicked } = state;
    const history = clicked.map((card) => card.item_id);
    return Promise.all([
      user && call("browse/history", { query: { user } }),
      call("recommend", { body: { user, history, top: TOP } }).then(withCards),
      history.length && call("similar", { query: { item: history.at(-1), top: TOP } }).then(withCards, noneIfUnknown),
    ]);
  },
  ([has, list, similar]) => {
    const { user, clicked } = state;
    byId("whom").textContent = user ? `User ${user}` : "A new visitor";
    byId("start-again").hidden = !user && !clicked.length;
    const share = has?.count > has?.cards.length ? ` (${has.cards.length} of ${has.count})` : "";
    shelf("has", `Has${share}`, has?.count ? has.cards : null);
    shelf("clicked", "Clicked (click again to remove)", clicked.length ? clicked : null, removeClick);
    shelf("recommended", SOURCES[list.source], list.cards);
    shelf("similar", "Like the last item clicked", similar.cards);
  },
);

function change(values) {
  Object.assign(state, values);
  say("");
  showLists();
}

const clicksWithout = (card) => state.clicked.filter((other) => other.item_id !== card.item_id);
const addClick = (card) => change({ clicked: [...clicksWithout(card), { ...card, score: undefined }] });
const removeClick = (card) => change({ clicked: clicksWithout(card) });
const userButton = (user) =>
  element("button", { textContent: user, title: user, onclick: () => change({ user, clicked: [] }) });

function finder(kind, button) {
  const form = byId(`find-${kind}`);
  const input = form.querySelector("input");
  const show = view(
    () => call(`browse/${kind}`, { query: { text: input.value.trim() } }),
    (found) => fill(byId(kind), found.map(button)),
  );
  let pause;
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = form.onreset = () => {
    clearTimeout(pause);
    pause = setTimeout(show, TYPING_PAUSE_MS);
  };
  return show;
}

const finders = [finder("users", userButton), finder("items", (card) => cardButton(card, addClick))];

const openPage = view(
  () => call("health"),
  (health) => {
    const admitted = "run" in health;
    byId("sign-in").hidden = admitted;
    byId("browser").hidden = !admitted;
    say(health.problem ?? (!admitted && state.token ? "That is not the token." : ""));
    if (!admitted) return byId("token").focus();
    document.title = byId("title").textContent = `${health.model} on ${health.dataset}`;
    const [users, items] = [health.users, health.items].map((count) => count.toLocaleString("en"));
    byId("about").textContent = `${health.run} · ${users} users · ${items} items`;
    for (const show of [...finders, showLists]) show();
  },
);

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  state.token = byId("token").value.trim();
  openPage();
};
byId("start-again").onclick = () => change({ user: null, clicked: [] });
openPage();
