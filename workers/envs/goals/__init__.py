"""The goals of an environment, for hindsight experience replay."""
