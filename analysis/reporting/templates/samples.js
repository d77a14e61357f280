// Text enters the page through textContent only, so nothing in it is ever markup. samples.py describes the data.
(() => {
  const $ = (id) => document.getElementById(id);
  const collections = JSON.parse($("data").textContent);
  const VERDICTS = [null, "right", "wrong", "no answer", "timed out"];
  const FILTERS = ["loops", "wrong", "no answer", "timed out", "cut off", "right"];
  const FIRST_SAMPLES = 2;
  let collection;
  let matching = [];

  function element(tag, className, text = "") {
    return Object.assign(document.createElement(tag), { className, textContent: text });
  }

  function folded(title, code) {
    const whole = element("details", "note");
    whole.append(element("summary", "", title), element("pre", "code", code));
    return whole;
  }

  function marksOf(prompt, slot) {
    const code = prompt.marks.charCodeAt(slot) - "A".charCodeAt(0);
    return code < 0 ? null : { loops: code & 1, "cut off": code & 2, verdict: VERDICTS[code >> 2] };
  }

  const wholeText = (text) => text.text ?? (text.pieces ?? text.parts).join("");
  const holds = (text, words) => text.toLowerCase().includes(words);
  const wordingOf = (prompt, cell) => prompt.wordings[prompt.of[cell.arm]];
  const slotsOf = (cells) => cells.flatMap((cell) => cell.slots);
  const chosenCells = () => collection.cells.filter((cell) => cell.chosen);

  // Those of a prompt's slots that pass the filter and the search.
  function passing(prompt, slots) {
    const only = $("only").value;
    const words = $("search").value.toLowerCase();
    const inPrompt = prompt.id.toLowerCase() === words || prompt.wordings.some((wording) => holds(wording.text, words));
    return slots.filter((slot) => {
      const marks = marksOf(prompt, slot);
      if (!marks || (only && !marks[only] && marks.verdict !== only)) return false;
      return inPrompt || (prompt.texts && holds(wholeText(prompt.texts[slot]), words));
    });
  }

  function describe(text, index) {
    const facts = [`token ${index}: ${JSON.stringify(text.pieces[index])}`];
    if (text.logprobs) facts.push(`probability ${Math.exp(text.logprobs[index]).toPrecision(2)}`);
    if (text.entropy) facts.push(`entropy ${text.entropy[index]} nats`);
    if (text.kept) facts.push(`${text.kept[index].toLocaleString("en")} kept`);
    return facts.join(" · ");
  }

  // In a loop, a line break gets a sign, so that a loop of nothing else can be seen.
  function stretch(characters, shade, isInLoop) {
    if (!isInLoop) return element("span", shade, characters);
    const whole = element("span", `${shade} loop`);
    whole.append(...characters.split(/(\n)/).map((part) => (part === "\n" ? element("i", "break", part) : part)));
    return whole;
  }

  // The text, and a line under it for the token that the pointer or the arrow keys are at.
  function body(text) {
    const whole = Object.assign(element("p", "body", text.text), { tabIndex: 0 });
    text.parts?.forEach((part, index) => whole.append(stretch(part, "", index % 2)));
    if (!text.pieces) return [whole];
    const line = element("p", "note token");
    const spans = text.pieces.map((piece, index) => {
      const probability = text.logprobs ? Math.exp(text.logprobs[index]) : 1;
      const shade = [0.5, 0.1, 0.01, 0.001].filter((level) => probability <= level).length;
      const span = stretch(piece, `p${shade}`, text.loops.some(([start, end]) => start <= index && index < end));
      whole.append(span);
      return span;
    });
    let current = -1;
    function point(index) {
      spans[current]?.classList.remove("current");
      current = index;
      spans[current]?.classList.add("current");
      line.textContent = spans[current] ? describe(text, current) : "";
    }
    whole.addEventListener("pointerover", ({ target }) => point(spans.indexOf(target.closest("span"))));
    for (const name of ["mouseleave", "blur"]) whole.addEventListener(name, () => point(-1));
    whole.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!step) return;
      point(Math.min(Math.max(current + step, 0), spans.length - 1));
      spans[current]?.scrollIntoView({ block: "nearest" });
    });
    return [whole, line];
  }

  function article(prompt, slot, cell) {
    const text = prompt.texts?.[slot];
    const marks = marksOf(prompt, slot);
    const facts = [
      cell.slots.length > 1 && `sample ${collection.slots[slot][1]}`,
      text && `${text.tokens} token${text.tokens === 1 ? "" : "s"}`,
      text && !wholeText(text).trim() && "blank",
      marks["cut off"] && "cut off",
      marks.loops && (text?.loops?.length ? `loops from token ${text.loops[0][0]}` : "loops"),
    ];
    const whole = element("article", "text");
    whole.append(element("p", "note facts", facts.filter(Boolean).join(" · ")));
    if (marks.verdict) {
      const written = text?.written_answer ?? text?.given_answer;
      const answer = written === undefined ? "" : `: it answers ${written}`;
      const given = text?.error ? `: ${text.error}` : answer;
      const said = marks.verdict[0].toUpperCase() + marks.verdict.slice(1) + given;
      whole.append(element("p", `verdict ${marks.verdict === "right" ? "right" : ""}`, said));
    }
    if (text?.error_message) whole.append(element("pre", "note code", text.error_message));
    if (text?.made_up) whole.append(element("p", "verdict", `Not found: ${text.made_up}`));
    if (text?.program) whole.append(folded("The program that ran", text.program));
    whole.append(...(text ? body(text) : [element("p", "note", "This text was left out. It is in generations/.")]));
    return whole;
  }

  function question(wording) {
    const parts = wording.text ? [Object.assign(element("div", "wording", wording.text), { tabIndex: 0 })] : [];
    const choices = wording.choices?.map((choice, index) => `${String.fromCharCode(65 + index)}. ${choice}`);
    if (choices) parts.push(element("p", "answer", choices.join("\n")));
    if (wording.answer !== undefined) parts.push(element("p", "answer", `The right answer: ${wording.answer}`));
    if (wording.tests) parts.push(folded("The tests", wording.tests));
    return parts;
  }

  function column(name, colour, children) {
    const whole = element("div", "column");
    if (colour) whole.style.borderColor = colour;
    whole.append(element("h3", "", name), ...children);
    return whole;
  }

  // A strategy shows its samples that match. If none does, it is there for comparison.
  function cellColumn(prompt, cell, withQuestion) {
    const found = passing(prompt, cell.slots);
    const slots = found.length ? found : cell.slots.filter((slot) => marksOf(prompt, slot)).slice(0, 1);
    const children = withQuestion ? question(wordingOf(prompt, cell)) : [];
    const articles = (...range) => slots.slice(...range).map((slot) => article(prompt, slot, cell));
    children.push(...articles(0, FIRST_SAMPLES));
    if (slots.length > FIRST_SAMPLES) {
      const more = element("details", "");
      more.append(element("summary", "", `${slots.length - FIRST_SAMPLES} more`));
      more.addEventListener("toggle", () => more.append(...articles(FIRST_SAMPLES)), { once: true });
      children.push(more);
    }
    if (!slots.length) children.push(element("p", "note", "It has no text for this prompt."));
    return column(cell.label, cell.colour, children);
  }

  function draw() {
    const prompt = matching[$("prompt").selectedIndex];
    const cells = prompt ? chosenCells() : [];
    const wordings = [...new Set(cells.map((cell) => wordingOf(prompt, cell)))];
    const references = [...new Set(wordings.flatMap((wording) => wording.reference ?? []))];
    $("wording").replaceChildren(...(wordings.length === 1 ? question(wordings[0]) : []));
    $("texts").replaceChildren(
      ...references.map((reference) => column("Reference", null, [element("p", "body", reference)])),
      ...cells.map((cell) => cellColumn(prompt, cell, wordings.length > 1)),
    );
    // After few-shot examples, the question is at the end.
    for (const box of document.querySelectorAll(".wording")) box.scrollTop = box.scrollHeight;
    $("scale").hidden = !$("texts").querySelector(".p1, .p2, .p3, .p4");
    $("looping").hidden = !$("texts").querySelector(".loop");
  }

  function findPrompts(before = matching[$("prompt").selectedIndex]) {
    const slots = slotsOf(chosenCells());
    matching = collection.prompts.filter((prompt) => passing(prompt, slots).length);
    const options = document.createDocumentFragment();
    for (const { id, wordings } of matching) {
      options.append(new Option(`${id}: ${wordings[0].text.slice(collection.common, collection.common + 80)}`));
    }
    $("prompt").replaceChildren(options);
    $("prompt").selectedIndex = Math.max(0, matching.indexOf(before));
    const [found, all] = [matching, collection.prompts].map(({ length }) => length.toLocaleString("en"));
    $("count").textContent = slots.length ? `${found} of ${all} prompts` : "Pick a strategy";
    draw();
  }

  const listedCells = () => collection.cells.filter((cell) => holds(cell.label, $("filter").value.toLowerCase()));

  function listCells() {
    const labels = listedCells().map((cell) => {
      const box = Object.assign(element("input", ""), { type: "checkbox", checked: cell.chosen });
      box.onchange = () => {
        cell.chosen = box.checked;
        findPrompts();
        remember();
      };
      const [label, swatch] = [element("label", ""), element("i", "swatch")];
      swatch.style.background = cell.colour ?? "currentColor";
      label.append(box, swatch, cell.label);
      return label;
    });
    $("cells").replaceChildren(...labels);
  }

  function pick(cells, chosen) {
    for (const cell of cells) cell.chosen = chosen;
    listCells();
    findPrompts();
  }

  // How many characters all prompts open with, in whole lines, such as few-shot examples. Their list leaves those out.
  function commonOpening({ prompts }) {
    let opening = prompts[0].wordings[0].text;
    for (const { wordings } of prompts) while (!wordings[0].text.startsWith(opening)) opening = opening.slice(0, -1);
    return opening.lastIndexOf("\n") + 1;
  }

  // Only the filters that some text would pass.
  function listFilters() {
    const codes = new Set(collection.prompts.flatMap(({ marks }) => [...new Set(marks)]));
    const present = [...codes].map((marks) => marksOf({ marks }, 0)).filter(Boolean);
    const useful = FILTERS.filter((name) => present.some((marks) => marks[name] || marks.verdict === name));
    const options = useful.map((name) => new Option(name[0].toUpperCase() + name.slice(1), name));
    $("only").replaceChildren(new Option("All texts", ""), ...options);
    $("only").hidden = !useful.length;
  }

  // The address holds the view, so that Back, a reload and a link all lead to it.
  function view() {
    return new URLSearchParams({
      texts: $("collection").selectedIndex,
      prompt: collection.prompts.indexOf(matching[$("prompt").selectedIndex]),
      cells: collection.cells.flatMap((cell, number) => (cell.chosen ? [number] : [])).join("."),
      only: $("only").value,
      search: $("search").value,
    }).toString();
  }

  function remember({ isTyping = false } = {}) {
    history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", `#${view()}`);
  }

  function open(address) {
    const given = new URLSearchParams(address);
    collection = collections[given.get("texts")] ?? collections[0];
    $("collection").selectedIndex = collections.indexOf(collection);
    collection.common = commonOpening(collection);
    const picked = given.get("cells")?.split(".");
    collection.cells.forEach((cell, number) => {
      cell.isFeatured ??= cell.chosen;
      Object.assign(cell, { slots: [], chosen: picked ? picked.includes(`${number}`) : cell.isFeatured });
    });
    collection.slots.forEach(([cell], slot) => collection.cells[cell].slots.push(slot));
    listFilters();
    $("only").value = given.get("only") ?? "";
    $("search").value = given.get("search") ?? "";
    listCells();
    findPrompts(collection.prompts[given.get("prompt") ?? 0]);
  }

  // An address such as #results names a section, and has the view that was there when it was first visited.
  function arrive({ type }) {
    const address = location.hash.startsWith("#texts=") ? location.hash.slice(1) : history.state?.view;
    if (address !== undefined || type === "load") open(address);
    if (!location.hash.startsWith("#texts=")) history.replaceState({ view: view() }, "");
    else if (type === "load") $("samples").scrollIntoView();
  }

  function turn(by) {
    $("prompt").selectedIndex = ($("prompt").selectedIndex + by + matching.length) % matching.length;
    draw();
  }

  function on(id, event, change) {
    $(id).addEventListener(event, () => {
      change();
      remember({ isTyping: id === "search" });
    });
  }

  $("collection").append(...collections.map(({ name }) => new Option(name)));
  $("collection").hidden = collections.length < 2;
  $("filter").oninput = listCells;
  on("collection", "input", () => open(`texts=${$("collection").selectedIndex}`));
  on("search", "input", findPrompts);
  on("only", "input", findPrompts);
  on("all", "click", () => pick(listedCells(), true));
  on("none", "click", () => pick(collection.cells, false));
  on("prompt", "input", draw);
  on("previous", "click", () => turn(-1));
  on("next", "click", () => turn(1));
  addEventListener("popstate", arrive);
  arrive({ type: "load" });
})();
