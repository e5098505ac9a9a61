"""The wire protocol as data: events, requests, results, errors and the method table. No I/O."""

VERSION = "0.1.0"
PROTOCOL = 1
