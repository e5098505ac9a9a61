// Gives opencode and OpenClaw the hooks that Claude Code has built in: a gate before each tool call, and notes after it.
// Each is a command that takes JSON and prints JSON.
const { spawn } = require("node:child_process");
const { readFileSync } = require("node:fs");

const FOREVER_MS = 24 * 86400 * 1000;

function run(command, question) {
  return new Promise((resolve, reject) => {
    const child = spawn("/bin/sh", ["-c", command], { stdio: ["pipe", "pipe", "ignore"] });
    const printed = [];
    child.stdout.on("data", (data) => printed.push(data));
    child.stdin.on("error", reject).end(JSON.stringify(question));
    child.on("error", reject).on("close", () => resolve(Buffer.concat(printed).toString() || "{}"));
  }).then((text) => JSON.parse(text).hookSpecificOutput ?? {});
}

// Returns the input to run the call with. Anything but a clear yes throws.
async function gate(command, name, input, id, isAnnounced) {
  const verdict = await run(command, { tool_name: name, tool_input: input, tool_use_id: id, is_announced: isAnnounced });
  if (verdict.permissionDecision !== "allow") {
    throw new Error(verdict.permissionDecisionReason ?? "The tool policy could not be asked");
  }
  return verdict.updatedInput ?? input;
}

exports.opencode = (hooks) => async (project) => {
  const subagents = new Set(); // ACP says nothing of their calls
  return {
    "tool.execute.before": async (call, { args }) => {
      Object.assign(args, await gate(hooks.gate, call.tool, args, call.callID, !subagents.has(call.sessionID)));
    },
    "tool.execute.after": async (call, result) => {
      if (call.tool === "read" || typeof result?.output !== "string") return; // `read` brings the notes by itself
      const input = { file_path: call.args.filePath, command: call.args.command ?? call.args.patchText };
      const about = { tool_name: call.tool, tool_input: input, cwd: project.directory, agent_id: call.sessionID };
      const { additionalContext } = await run(hooks.notes, { hook_event_name: "PostToolUse", ...about });
      if (additionalContext) result.output += `\n\n${additionalContext}`;
    },
    event: async ({ event: { type, properties } }) => {
      const { info, part, sessionID } = properties;
      if (type.startsWith("session.") && info?.parentID) subagents.add(info.id);
      if (type === "session.compacted") await run(hooks.notes, { hook_event_name: "PostCompact", agent_id: sessionID });
      const status = { completed: "completed", error: "failed" }[part?.state?.status];
      if (status && subagents.has(part.sessionID)) {
        const content = [{ type: "content", content: { text: part.state.output ?? part.state.error } }];
        await run(hooks.gate, { update: { toolCallId: part.callID, status, content, rawOutput: part.state.metadata } });
      }
    },
  };
};

exports.openclaw = (hooks) => (api) => {
  const before = (call) =>
    gate(hooks.gate, call.toolName, call.params, call.toolCallId, true).then(
      (params) => ({ params }),
      (error) => ({ block: true, blockReason: error.message }),
    );
  api.on("before_tool_call", before, { timeoutMs: FOREVER_MS });
  api.on("before_prompt_build", () => ({
    appendSystemContext: hooks.instructions.map((file) => readFileSync(file, "utf8")).join("\n\n"),
  }));
};
