"""The pages and routes of projects. They join accounts with usage, code snapshots and webhooks."""
