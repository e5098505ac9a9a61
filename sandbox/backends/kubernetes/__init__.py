"""One pod a sandbox. Only `api` needs the `kubernetes` extra, and it is imported when a cluster is first used."""
