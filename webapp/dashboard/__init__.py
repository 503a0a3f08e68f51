"""The pages and the API routes of experiments and runs. They join runs with their metrics and studies."""
