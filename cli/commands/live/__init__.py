"""Working inside a live sandbox: commands, terminals, folders and ports."""
