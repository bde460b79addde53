// Draws a turn's events. Agent text only ever becomes text nodes: keep innerHTML out of here.

export function element(tag, className = "", ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

export class Turn {
  isComplete = false;
  #root;
  #answer;
  #calls = new Map();
  #plan;
  #passage; // the text or thought that is being streamed

  constructor(root, answer) {
    this.#root = root;
    this.#answer = answer;
  }

  get isAsking() {
    return this.#root.querySelector(".request") !== null;
  }

  show(events) {
    for (const [name, data] of events) {
      if (name === "text" || name === "thinking") this.#say(name, data);
      else if (name === "plan") this.#showPlan(data.entries);
      else if (name === "tool_use" || name === "tool_result") this.#showCall(data);
      else if (name === "permission_request") this.#ask(data);
      else if (name === "done" || name === "error") this.#finish(data);
    }
    this.#drawPassage();
  }

  end() {
    for (const call of this.#calls.values()) {
      call.querySelector(".request")?.remove();
      if (!["completed", "failed", "denied"].includes(call.dataset.status)) mark(call, "stopped");
    }
  }

  #add(node) {
    this.#drawPassage();
    this.#passage = null;
    return this.#root.appendChild(node);
  }

  #say(name, { content, agent }) {
    const kind = agent ? "thinking" : name; // a sub-agent's words are not the answer
    if (this.#passage?.kind !== kind) {
      this.#passage = { node: this.#add(element("div", kind)), kind, text: "" };
    }
    this.#passage.text += content;
  }

  #drawPassage() {
    this.#passage?.node.replaceChildren(...markdown(this.#passage.text));
  }

  #showPlan(entries) {
    this.#plan ??= this.#add(element("ul", "plan"));
    const items = entries.map(({ content, status }) => {
      const item = element("li", "", content);
      item.dataset.status = status;
      return item;
    });
    this.#plan.replaceChildren(...items);
  }

  #call({ id, name, label }) {
    if (!this.#calls.has(id)) {
      const card = element("details", "call", element("summary"), element("div"));
      this.#calls.set(id, this.#add(card));
    }
    const call = this.#calls.get(id);
    const title = element("span", "title", label === name ? "" : visible(label ?? ""));
    const tool = element("code", "", visible(name));
    call.firstChild.replaceChildren(tool, title, element("span", "badge"));
    return call;
  }

  #showCall(data) {
    const isResult = data.content !== undefined;
    if (!isResult && this.#calls.get(data.id)?.querySelector(".request")) return;
    const call = this.#call(data);
    const diffs = (data.blocks ?? []).filter((block) => block.type === "diff");
    const parts = diffs.length ? diffs.map(diff) : inputs(data.input);
    if (data.content) parts.push(element("pre", "", data.content));
    call.lastChild.replaceChildren(...parts);
    if (isResult) call.open = diffs.length > 0;
    mark(call, call.dataset.status === "denied" ? "denied" : data.status);
  }

  // Nothing is shortened here: the harm could be in the part left out.
  #ask({ id, call_id: callId, name, kind, title, input = {}, paths = [], diffs = [] }) {
    const call = this.#call({ id: callId, name, label: title });
    const request = element("div", "request", element("span", "", "Allow this call?"));
    for (const [label, allow] of [["Deny", false], ["Approve", true]]) {
      request.appendChild(element("button", allow ? "primary" : "", label)).onclick = () => {
        request.remove();
        mark(call, allow ? "in_progress" : "denied");
        this.#answer(id, allow);
      };
    }
    if (kind === "edit" && diffs.length) input = {}; // it repeats the diff
    const shown = [...Object.values(input), ...diffs.map((change) => change.path)];
    const others = paths.filter((path) => !shown.includes(path));
    const places = others.map((path) => element("p", "path", visible(path)));
    call.lastChild.replaceChildren(...inputs(input), ...places, ...diffs.map(diff), request);
    call.open = true;
    mark(call, "waiting");
  }

  #finish({ message, stop_reason: reason }) {
    this.isComplete = true;
    if (message) this.#add(element("p", "notice error", message));
    else if (reason === "cancelled") this.#add(element("p", "notice", "Stopped."));
    else if (reason !== "end_turn") this.#add(element("p", "notice", `Ended early: ${reason}.`));
  }
}

function mark(call, status) {
  call.dataset.status = status;
  call.querySelector(".badge").textContent = status.replace("_", " ");
}

// Spells out characters that could hide or reorder a part of a command.
function visible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

function inputs(input = {}) {
  return Object.entries(input).map(([key, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    return element("pre", "", element("span", "key", `${visible(key)}: `), visible(text));
  });
}

// One hunk, from the first changed line to the last.
function diff({ path, old_text: oldText, new_text: newText }) {
  const [before, after] = [oldText, newText].map((text) => text?.match(/[^\n]*\n|[^\n]+/g) ?? []);
  const shared = Math.min(before.length, after.length);
  let head = 0;
  let tail = 0;
  while (head < shared && before[head] === after[head]) head++;
  while (head + tail < shared && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  const lines = element("pre");
  for (const [tag, texts] of [
    ["span", after.slice(0, head).slice(-2)],
    ["del", before.slice(head, before.length - tail)],
    ["ins", after.slice(head, after.length - tail)],
    ["span", after.slice(after.length - tail).slice(0, 2)],
  ]) {
    for (const text of texts) lines.append(element(tag, "", visible(text.replace(/\r?\n$/, ""))));
  }
  return element("div", "diff", element("p", "path", visible(path)), lines);
}

// Code blocks, code and bold. Links and images stay text, so an answer can load nothing.
function markdown(text) {
  const parts = text.split(/^(`{3,})[^`\n]*\n([^]*?)(?:^\1$|(?![^]))/m); // prose, fence, code, ...
  return parts.flatMap((part, index) => {
    if (index % 3 === 2) return element("pre", "", part.trimEnd());
    return index % 3 ? [] : part.trim().split(/\n{2,}/).filter(Boolean).map(paragraph);
  });
}

function paragraph(text) {
  const node = element("p");
  text.split(/(`[^`\n]+`|\*\*[^*\n]+\*\*)/).forEach((part, index) => {
    if (index % 2 === 0) node.append(part);
    else if (part[0] === "`") node.append(element("code", "", part.slice(1, -1)));
    else node.append(element("strong", "", part.slice(2, -2)));
  });
  return node;
}
