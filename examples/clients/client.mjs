// Runs a job with the mock agent, shows what it says and its verdict on stderr, and prints its patch. Needs no package.
//
// Usage: PINFOLD_SOCKET=... node client.mjs FOLDER PROMPT [CHECK]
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

async function main(folder, prompt, check) {
  if (!prompt || !process.env.PINFOLD_SOCKET) {
    throw new Error("usage: PINFOLD_SOCKET=... node client.mjs FOLDER PROMPT [CHECK]");
  }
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
    // With `attached`, the job stops if this process dies.
    const job = { agent: "mock", cwd: resolve(folder), prompt, check, options: { script }, attached: true };
    const { jobId } = await call("jobs.create", job);
    await call("events.subscribe", { jobId, types: ["agent.message.text"] });
    for (let message; (message = await next()).method !== "events.end"; ) {
      console.error("agent:", JSON.stringify(message.params.event.text)); // quoted, so that it cannot steer the terminal
    }
    const { result } = await call("jobs.get", { jobId });
    if (!result.sessionId) throw new Error(JSON.stringify(result.error));
    if (result.check) console.error("verdict:", result.check.verdict);
    for (let offset = 0, eof = false; !eof; ) {
      const chunk = await call("workspace.diff", { sessionId: result.sessionId, turnId: result.turnId, offset });
      const bytes = Buffer.from(chunk.content, chunk.encoding);
      process.stdout.write(bytes);
      offset += bytes.length;
      eof = chunk.eof;
    }
    return result.attempts.some((attempt) => attempt.winner) ? 0 : 1;
  } finally {
    socket.destroy();
  }
}

process.exitCode = await main(...process.argv.slice(2)).catch((error) => {
  console.error(error.message);
  return 1;
});
