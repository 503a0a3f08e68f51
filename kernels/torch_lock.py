"""The lock on torch's state that all threads of a process share. This module loads no torch.

Batched runs create their agents in a thread each. A network's first weights come from torch's global generator, and
tracing patches a few of NumPy's constructors for the whole process. So code that seeds that generator, builds a torch
agent or traces one holds this lock, and must not wait for another thread meanwhile.
"""

import threading

TORCH_LOCK = threading.RLock()
