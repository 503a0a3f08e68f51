"""Describes a policy's computation as one graph, from which both the ONNX model and the C header are written.

nodes.py         the graph, whose operators are those of ONNX
building.py      the graph of a saved policy, from the environment's own observations to its own actions
recurrent.py     the graph of one step of recurrent layers
from_trace.py    the graph of a plug-in's actor, from the compiler's trace
stored_actor.py  keeps that graph in the policy's file, so that the server can export it without the plug-in
"""
