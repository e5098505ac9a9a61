# pinfold pattern run race.yaml --agents vendors.yaml --input task="Fix the failing test" --patch fix.patch
name: race
version: 1.0.0
description: Do the task in your folder and check your work. Your result is a summary in one sentence.
input:
  task: string
agents:
  capabilities: [coding]
  min: 2
execution:
  strategy: race
  timeout: 1200000
  minConfidence: 0.7
output:
  summary: $first.result
  confidence: $first.confidence
