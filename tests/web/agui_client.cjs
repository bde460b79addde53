// Sends prompts through @ag-ui/client, approves every interrupt, and prints what it saw.
const [modules, url, token, ...prompts] = process.argv.slice(2);
const { HttpAgent } = require(require.resolve("@ag-ui/client", { paths: [modules] }));

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

async function main() {
  const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` } });
  const runs = [];
  for (const [at, content] of prompts.entries()) {
    agent.addMessage({ id: `u${at}`, role: "user", content });
    let resume;
    do {
      const events = [];
      await agent.runAgent({ resume }, { onEvent: ({ event }) => void events.push(event) });
      runs.push(events);
      resume = agent.pendingInterrupts.map(({ id }) => (
        { interruptId: id, status: "resolved", payload: { approved: true } }
      ));
    } while (resume.length);
  }
  console.log(JSON.stringify({ runs, warnings, messages: agent.messages, state: agent.state }));
}

main();
