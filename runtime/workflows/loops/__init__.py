"""The four loops, and the evaluators that tell them when to stop."""
