// Runs the mock agent on the daemon, shows what it says on stderr, and prints its patch. Needs no package.
//
// Usage: PINFOLD_SOCKET=... node client.mjs FOLDER PROMPT
import { connect } from "node:net";
import { resolve } from "node:path";

// For a real agent, name "claude-code" or "codex" and leave out the options.
const script = [[{ run: "echo hello > hello.txt" }, { say: "I wrote hello.txt." }]];

// Not readline, which may also end a line at U+2028.
async function* messagesOf(socket) {
  let rest = "";
  for await (const chunk of socket.setEncoding("utf8")) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
  throw new Error("the daemon closed the connection");
}

async function main(folder, prompt) {
  if (!prompt || !process.env.PINFOLD_SOCKET) throw new Error("usage: PINFOLD_SOCKET=... node client.mjs FOLDER PROMPT");
  const socket = connect(process.env.PINFOLD_SOCKET);
  const messages = messagesOf(socket);
  const next = async () => (await messages.next()).value;

  // One call at a time, so the next message is its answer.
  async function call(method, params) {
    socket.write(JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }) + "\n");
    const { result, error } = await next();
    if (error) throw new Error(error.message);
    return result;
  }

  try {
    const { sessionId } = await call("sessions.create", { kind: "mock", cwd: resolve(folder), prompt, options: { script } });
    await call("events.subscribe", { sessionId, types: ["agent.message.text"] });
    for (let message; (message = await next()).method !== "events.end"; ) {
      console.error("agent:", JSON.stringify(message.params.event.text)); // quoted, so that it cannot steer the terminal
    }
    for (let offset = 0, eof = false; !eof; ) {
      const chunk = await call("workspace.diff", { sessionId, offset });
      const bytes = Buffer.from(chunk.content, chunk.encoding);
      process.stdout.write(bytes);
      offset += bytes.length;
      eof = chunk.eof;
    }
    return (await call("sessions.get", { sessionId })).endReason === "completed" ? 0 : 1;
  } finally {
    socket.destroy();
  }
}

process.exitCode = await main(...process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  return 1;
});
