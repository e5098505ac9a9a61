agents:
  - &reviewer
    name: correctness
    kind: claude-code
    capabilities: [code-review]
    instructions: You look for wrong results and missed edge cases.
    resultSchema: { type: string, enum: [approve, reject] }
  - <<: *reviewer
    name: security
    kind: codex
    instructions: You look for security holes.
  - <<: *reviewer
    name: tests
    instructions: You look for changed behaviour that no test covers.
