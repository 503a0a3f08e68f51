"""The OpenCL of each pointwise operation and reduction, by its name in ATen.

To support another pointwise operation, add a line to FORMULAS. Its operands are vectors of floats, in which a Boolean
is 0 or 1. The functions that it may call are OpenCL's own, and those in opencl/blocks/{maths,elementwise}.cl.
"""

from typing import NamedTuple

FORMULAS = {
    "copy": "{0}",
    "to_float": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "floor_divide": "floor_divide({0}, {1})",
    "remainder": "floor_remainder({0}, {1})",
    "fmod": "fmod({0}, {1})",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "sign": "TRUTH({0} > 0.0f) - TRUTH({0} < 0.0f)",
    "sgn": "TRUTH({0} > 0.0f) - TRUTH({0} < 0.0f)",
    "signbit": "TRUTH(signbit({0}))",
    "reciprocal": "1.0f / {0}",
    "floor": "floor({0})",
    "ceil": "ceil({0})",
    "round": "rint({0})",
    "trunc": "trunc({0})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "fmax": "fmax({0}, {1})",
    "fmin": "fmin({0}, {1})",
    "lerp": "(1.0f - {2}) * {0} + {2} * {1}",
    # Powers, exponentials and trigonometry.
    "sqrt": "sqrt({0})",
    "rsqrt": "1.0f / sqrt({0})",
    "pow": "pow({0}, {1})",
    "hypot": "hypot({0}, {1})",
    "exp": "full_exp({0})",
    "exp2": "exp2({0})",
    "expm1": "full_expm1({0})",
    "log": "full_log({0})",
    "log1p": "full_log1p({0})",
    "log2": "full_log({0}) * M_LOG2E_F",
    "log10": "full_log({0}) * M_LOG10E_F",
    "sin": "full_sin({0})",
    "cos": "full_cos({0})",
    "tan": "tan({0})",
    "asin": "asin({0})",
    "acos": "acos({0})",
    "atan": "atan({0})",
    "atan2": "atan2({0}, {1})",
    "sinh": "sinh({0})",
    "cosh": "cosh({0})",
    "asinh": "asinh({0})",
    "acosh": "acosh({0})",
    "atanh": "0.5f * (full_log1p({0}) - full_log1p(-{0}))",
    "erf": "full_erf({0})",
    "erfc": "erfc({0})",
    "lgamma": "lgamma({0})",
    # Activations. torch decomposes the others into the operations here.
    "relu": "activate(RELU, {0})",
    "threshold_backward": "{1} <= {2} ? 0.0f : {0}",
    "tanh": "vector_tanh({0})",
    "tanh_backward": "activation_backward(TANH, {1}, {0})",
    "sigmoid": "1.0f / (1.0f + full_exp(-{0}))",
    # Comparisons and logic.
    "eq": "TRUTH({0} == {1})",
    "ne": "TRUTH({0} != {1})",
    "lt": "TRUTH({0} < {1})",
    "le": "TRUTH({0} <= {1})",
    "gt": "TRUTH({0} > {1})",
    "ge": "TRUTH({0} >= {1})",
    "isnan": "TRUTH({0} != {0})",
    "logical_not": "TRUTH({0} == 0.0f)",
    "logical_and": "TRUTH({0} != 0.0f && {1} != 0.0f)",
    "logical_or": "TRUTH({0} != 0.0f || {1} != 0.0f)",
    "logical_xor": "TRUTH(({0} != 0.0f) != ({1} != 0.0f))",
    "where": "{0} != 0.0f ? {1} : {2}",
}

# Single integers, such as a count of updates, outgrow float32. These formulas keep them exact, as `long`.
EXACT_FORMULAS = {
    "copy": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "floor_divide": "integer_floor_divide({0}, {1})",
    "remainder": "{0} - integer_floor_divide({0}, {1}) * {1}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "logical_not": "!{0}",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "where": "{0} ? {1} : {2}",
}


class Reduction(NamedTuple):
    start: str  # declares `result`
    step: str  # takes in the element {0}, whose position is `k`


# As in torch, the first of equal extremes wins, and NaN counts as the extreme.
REDUCTIONS = {
    "sum": Reduction("floatv result = 0.0f;", "result += {0};"),
    "prod": Reduction("floatv result = 1.0f;", "result *= {0};"),
    "amax": Reduction("floatv result = -INFINITY;", "result = maximum({0}, result);"),
    "amin": Reduction("floatv result = INFINITY;", "result = minimum({0}, result);"),
    "argmax": Reduction("floatv result = 0.0f, best = -INFINITY;", "track_maximum({0}, k, &best, &result);"),
    "argmin": Reduction("floatv result = 0.0f, best = -INFINITY;", "track_maximum(-{0}, k, &best, &result);"),
}


def takes(formula: str, operands: int) -> bool:
    """Tells whether FORMULAS has this operation with exactly this many operands."""
    code = FORMULAS.get(formula, "")
    return f"{{{operands - 1}}}" in code and f"{{{operands}}}" not in code
