import { element, Turn } from "./turn.js";

const $ = (id) => document.getElementById(id);
const log = $("log");

async function post(path, fields = {}) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content },
    body: new URLSearchParams(fields),
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ message: response.statusText }));
  throw new Error(refusal.message);
}

// EventSource cannot POST, and would send the prompt again after a cut.
async function* eventBatches(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    const events = frames.map((frame) => frame.match(/^event: (\w+)\ndata: (.*)$/s));
    yield events.filter(Boolean).map(([, name, data]) => [name, JSON.parse(data)]);
  }
}

function showError(error) {
  log.append(element("p", "notice error", error.message));
  log.scrollTop = log.scrollHeight;
}

function setStatus(status) {
  $("status").textContent = status;
  $("send").hidden = status !== "Ready";
  $("stop").hidden = status === "Ready";
}

function addTurn() {
  const answer = (id, allow) => post("permission", { id, allow }).catch(showError);
  return new Turn(log.appendChild(element("article")), answer);
}

async function send(message) {
  const bubble = log.appendChild(element("p", "user", message));
  log.scrollTop = log.scrollHeight;
  const response = await post("chat", { message }).catch((error) => {
    bubble.remove();
    $("message").value ||= message;
    throw error;
  });
  const turn = addTurn();
  try {
    for await (const events of eventBatches(response)) {
      const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
      turn.show(events);
      setStatus(turn.isAsking ? "Waiting for you" : "Working");
      if (follows) log.scrollTop = log.scrollHeight;
    }
  } finally {
    turn.end();
  }
  if (!turn.isComplete) throw new Error("The connection was lost.");
}

$("composer").onsubmit = async (event) => {
  event.preventDefault();
  const message = $("message").value.trim();
  if (!message || $("send").hidden) return;
  $("message").value = "";
  setStatus("Working");
  await send(message).catch(showError);
  setStatus("Ready");
};
$("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => post("stop").catch(showError);
$("reset").onclick = () => post("reset").then(() => location.reload(), showError);

for (const { role, text } of JSON.parse($("history").textContent)) {
  if (role === "user") log.append(element("p", "user", text));
  else addTurn().show([["text", { content: text }]]);
}
log.scrollTop = log.scrollHeight;
