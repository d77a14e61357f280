// Text enters the page through textContent only, so nothing in it is ever markup.
(() => {
  const $ = (id) => document.getElementById(id);
  const { cells, prompts } = JSON.parse($("data").textContent);
  const ENDINGS = { eos: "ended by the model", stop: "ended by a stop string", length: "cut at the limit" };
  const details = new WeakMap();

  function element(tag, className, text = "") {
    return Object.assign(document.createElement(tag), { className, textContent: text });
  }

  function describe(text, index) {
    const lines = [`token ${index}: ${JSON.stringify(text.pieces[index])}`];
    if (text.logprobs) lines.push(`probability ${Math.exp(text.logprobs[index]).toPrecision(2)}`);
    if (text.entropy) lines.push(`entropy ${text.entropy[index]} nats`);
    if (text.kept) lines.push(`${text.kept[index].toLocaleString("en")} kept`);
    return lines.join("\n");
  }

  function article(text, numbered) {
    const count = text.pieces.length;
    const facts = [numbered && `sample ${text.sample}`, `${count} tokens`, ENDINGS[text.ending]];
    if (text.loop) facts.push(`loops from token ${count - text.loop}`);
    const heading = element("h3", "", cells[text.cell]);
    heading.append(element("small", "", facts.filter(Boolean).join(" · ")));
    const body = element("p", "");
    text.pieces.forEach((piece, index) => {
      const probability = text.logprobs ? Math.exp(text.logprobs[index]) : 1;
      const shade = [0.5, 0.1, 0.01, 0.001].filter((level) => probability <= level).length;
      const span = element("span", `p${shade}${index >= count - text.loop ? " loop" : ""}`, piece);
      details.set(span, () => describe(text, index));
      body.append(span);
    });
    const whole = element("article", "text");
    whole.append(heading, body);
    return whole;
  }

  function draw() {
    const prompt = prompts[$("prompt").selectedIndex];
    const has = (text, input) => text.toLowerCase().includes($(input).value.toLowerCase());
    const kept = prompt.texts.filter(
      (text) =>
        has(cells[text.cell], "filter") && has(text.pieces.join(""), "search") && (text.loop || !$("looping").checked),
    );
    const numbered = prompt.texts.some((text) => text.sample > 0);
    const children = prompt.answer === null ? [] : [element("div", "wording", `Answer: ${prompt.answer}`)];
    kept.forEach((text, index) => {
      const wording = prompt.wordings[text.prompt];
      if (wording && text.prompt !== kept[index - 1]?.prompt) children.push(element("div", "wording", wording));
      children.push(article(text, numbered));
    });
    $("texts").replaceChildren(...children);
    $("count").textContent = `${kept.length} of this prompt's ${prompt.texts.length} texts`;
    $("scale").hidden = !prompt.texts.some((text) => text.logprobs);
  }

  function turn(by) {
    $("prompt").selectedIndex = ($("prompt").selectedIndex + by + prompts.length) % prompts.length;
    draw();
  }

  for (const prompt of prompts) $("prompt").append(new Option(`${prompt.id}: ${prompt.wordings[0].slice(0, 80)}`));
  for (const id of ["prompt", "filter", "search", "looping"]) $(id).addEventListener("input", draw);
  $("previous").addEventListener("click", () => turn(-1));
  $("next").addEventListener("click", () => turn(1));
  $("texts").addEventListener("mouseleave", () => ($("tip").hidden = true));
  $("texts").addEventListener("mousemove", ({ target, clientX, clientY }) => {
    const tip = $("tip");
    tip.hidden = !details.has(target);
    if (tip.hidden) return;
    tip.textContent = details.get(target)();
    tip.style.left = `${Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${clientY + (clientY > innerHeight / 2 ? -tip.offsetHeight - 12 : 18)}px`;
  });
  draw();
})();
