"""The worker's connections to the server: HTTP requests, and the stream of events with its spool."""
