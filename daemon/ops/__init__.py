"""Housekeeping: retention, disk use, the log, and notices to systemd."""
