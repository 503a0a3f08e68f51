"""Scheduling as pure functions, which return decisions and use no database.

`fair_share` orders the queue and preempts runs, `placement` puts a run's roles on devices, and `task_graphs` plans
the steps of a study.
"""
