# git diff | pinfold pattern run review.yaml --agents reviewers.yaml --input-text diff=-
name: review
version: 1.0.0
description: Review this diff, which is already applied to the files in your folder. Should it be merged?
input:
  diff: { type: string, minLength: 1 }
agents:
  capabilities: [code-review]
  min: 3
  taskTimeout: 600000
execution:
  strategy: parallel
  files: discard # what the reviewers write to try things out is of no use later
aggregation:
  strategy: voting
  method: majority
  minVotes: 3
output:
  verdict: $vote.result
  votes: $vote.distribution
