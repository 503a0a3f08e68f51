"""Drivers advance training for the trainer. base.py has their interface, and jobs.py in the parent chooses one."""
