"""Connections, streams, the session and its queue, and the private server."""
