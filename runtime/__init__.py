"""The general agent runtime: models, tools, gates, workflows, loops and exporters."""
