"""The example sweeps and pipelines that the New study page offers."""
