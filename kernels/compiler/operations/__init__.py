"""The operations that the compiler supports, beside those that torch can decompose into them.

pointwise.py has the OpenCL of each pointwise operation and reduction. The other modules write an operation in torch, in
terms of simpler ones, and add it to a table in registry.py or random_draws.py. Importing this package fills the tables.
"""

from triga.kernels.compiler.operations import (  # noqa: F401
    arithmetic,
    convolutions,
    indexing,
    layers,
    masks,
    products,
    reductions,
    slices,
    special_functions,
)
