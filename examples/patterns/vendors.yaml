agents:
  - name: claude
    kind: claude-code
    capabilities: [coding]
    resultSchema: { type: string }
  - name: codex
    kind: codex
    capabilities: [coding]
    resultSchema: { type: string }
