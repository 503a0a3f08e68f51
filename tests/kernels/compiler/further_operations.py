"""Less common operations, in the form of operations.py. They are not chained, as some are ill-conditioned."""

import math

import torch
from torch import distributions
from torch.nn import functional

from tests.kernels.compiler.operations import grid, positive, rows


def for_each_column(values):
    return values[:, None].expand(-1, 6)


def image(x, y):
    return (x[:, :, None] * y[:, None, :] + 0.37 * x[:, None, :])[:, None]


def with_flat_index_add(x, y):
    """Many implementations of C51 project in this way."""
    result = x.clone()
    result.view(-1).index_add_(0, (y.argsort(1) // 2 + 6 * rows(x)[:, None]).view(-1), y.reshape(-1))
    return result


def with_rows_by_mask(x, y):
    result, mask = x.clone(), y[:, 0] > 0
    result[mask] = 1 - y[mask] / (2 + x[mask].abs())
    return result


def activation(name):
    return lambda x, y: getattr(functional, name)(3 * x)


def unary(name, domain=lambda x: 0.7 * x):
    return lambda x, y: x + getattr(torch, name)(domain(x))


def binary(name):
    return lambda x, y: getattr(torch, name)(x, y)


_ACTIVATIONS = ("relu6", "celu", "hardtanh", "hardsigmoid", "hardswish", "softsign", "softshrink", "hardshrink")
FUNCTIONS = {
    **{name: activation(name) for name in _ACTIVATIONS},
    **{name: unary(name) for name in ("sinh", "cosh", "asinh", "atan", "erf", "erfc", "exp2", "round", "frac")},
    **{name: unary(name, lambda x: 0.9 * x.tanh()) for name in ("tan", "asin", "acos")},
    **{name: unary(name, positive) for name in ("log2", "log10", "lgamma", "digamma")},
    **{name: binary(name) for name in ("atan2", "hypot", "logaddexp", "copysign", "fmax", "fmin")},
    "erfinv": lambda x, y: (0.9 * x.tanh()).erfinv() + (y.detach().sign() * 0.9999).erfinv(),
    "negative_digamma": lambda x, y: (-1.5 + 0.4 * x.tanh()).digamma(),
    "remainder": lambda x, y: (3 * x) % 0.7 + (y.argmax(1, keepdim=True) - 3) // 2,
    "glu": lambda x, y: functional.glu(x).repeat(1, 2),
    "cross_entropy": lambda x, y: x * functional.cross_entropy(x, y.argmax(1), label_smoothing=0.1),
    "binary_cross_entropy": lambda x, y: x * functional.binary_cross_entropy_with_logits(x, y.sigmoid()),
    "kl_div": lambda x, y: x * functional.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
    "gaussian_nll": lambda x, y: functional.gaussian_nll_loss(x, y, x.square(), True, 0.1, "none"),
    "cosine_similarity": lambda x, y: for_each_column(functional.cosine_similarity(x, y)),
    "cdist": lambda x, y: torch.cdist(grid(x).mT, grid(y).mT).flatten(1)[:, :6],
    "prod": lambda x, y: x.sigmoid().cumprod(1) + y.prod(1, keepdim=True),
    "logcumsumexp": lambda x, y: x.logcumsumexp(1),
    "median": lambda x, y: x.median(1, keepdim=True).values * y + y.kthvalue(2, 1).values[:, None],
    "quantile": lambda x, y: for_each_column(x.quantile(0.3, 1)),
    "searchsorted": lambda x, y: x + torch.searchsorted(y.sort(1).values, x.contiguous()),
    "roll": lambda x, y: x.roll(2, 1) + y.diff(dim=1, prepend=x[:, :1]),
    "pad": lambda x, y: sum(functional.pad(x[:, None, :3], (1, 2), mode)[:, 0] for mode in ("replicate", "reflect")),
    "triangle": lambda x, y: image(x, y)[:, 0].tril().sum(1) + image(y, x)[:, 0].diagonal(dim1=1, dim2=2),
    "covariance": lambda x, y: x @ (x.T @ y) / len(x),
    "attention": lambda x, y: functional.scaled_dot_product_attention(*(grid(z)[:, None] for z in (x, y, x))).flatten(
        1
    ),
    "index_around_a_slice": lambda x, y: grid(x)[rows(x), :, grid(y)[:, 0].argmax(1)].repeat(1, 3),
    "flat_index_add": with_flat_index_add,
    "rows_by_mask": with_rows_by_mask,
    "log_by_mask": lambda x, y: y * x[x > 0.1].log().sum() / len(x),
    "joint_batch": lambda x, y: torch.sub(*(torch.cat([x, y]) - torch.cat([x, 2 * y]).mean(0)).tanh().chunk(2)),
    "group_norm": lambda x, y: functional.group_norm(grid(x), 1).flatten(1),
    "pooling": lambda x, y: sum(
        pool(image(x, y), (2, 3)).flatten(1) for pool in (functional.max_pool2d, functional.avg_pool2d)
    ),
    "bernoulli": lambda x, y: distributions.Bernoulli(logits=x).log_prob((y > 0).float()),
    "beta": lambda x, y: distributions.Beta(positive(x), positive(y)).entropy(),
    "laplace": lambda x, y: distributions.Laplace(x, positive(y)).log_prob(y),
    "normal_cdf": lambda x, y: distributions.Normal(x, math.e).cdf(y),
    "tanh_normal": lambda x, y: distributions.TransformedDistribution(
        distributions.Normal(x, positive(y)), distributions.TanhTransform()
    ).log_prob(0.9 * y.tanh()),
}
