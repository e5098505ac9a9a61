"""What the daemon keeps of the files of a session, out of the reach of its agent."""
