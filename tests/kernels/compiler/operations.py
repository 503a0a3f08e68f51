"""The operations that random programs are made of. Each one maps [batch, WIDTH] to [batch, WIDTH], for any input."""

import torch
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional

WIDTH = 6


def positive(x):
    return x.square() + 0.5


def grid(x):
    return x.reshape(len(x), 2, 3)


def rows(x):
    return torch.arange(len(x))


def with_columns_assigned(x, y):
    result = x.clone()
    result[:, 1:3] = y[:, 4:]
    result[:, 5] *= 2
    return result


def with_one_entry_assigned(x, y):
    result = x.clone()
    result[rows(x), y.argmin(1)] = y[:, 0]
    return result


def with_masked_entries_assigned(x, y):
    result = x.clone()
    result[y > 0.2] = -0.5
    result[y < -0.1] *= 2
    return result


POINTWISE = {
    "add": lambda x, y: torch.add(x, y, alpha=0.3),
    "subtract": lambda x, y: 1 - x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / positive(y),
    "reciprocal": lambda x, y: 1 / positive(-x),
    "power": lambda x, y: x**3 + positive(y) ** 0.7,
    "tensor_power": lambda x, y: positive(x) ** y.tanh(),
    "exp": lambda x, y: x.exp() + y.expm1(),
    "log": lambda x, y: positive(x).log() + y.square().log1p(),
    "sqrt": lambda x, y: positive(x).sqrt() + positive(y).rsqrt(),
    "sin": lambda x, y: (3 * x).sin() + y.cos(),
    "abs": lambda x, y: x.abs() + y.sign(),
    "floor": lambda x, y: x + (1.7 * y + 0.31).floor() - (1.3 * x + 0.17).ceil(),
    "lerp": lambda x, y: torch.lerp(x, y, 0.3),
    "detach": lambda x, y: x * y.detach(),
    "relu": lambda x, y: x.relu(),
    "leaky_relu": lambda x, y: functional.leaky_relu(x, 0.1),
    "elu": lambda x, y: functional.elu(x) + functional.selu(y),
    "gelu": lambda x, y: functional.gelu(x) + functional.gelu(y, approximate="tanh"),
    "silu": lambda x, y: functional.silu(x),
    "mish": lambda x, y: functional.mish(x),
    "tanh": lambda x, y: x.tanh(),
    "atanh": lambda x, y: (0.9 * x.tanh()).atanh(),
    "sigmoid": lambda x, y: x.sigmoid() + functional.logsigmoid(y),
    "softplus": lambda x, y: functional.softplus(x, beta=2),
    "clamp": lambda x, y: x.clamp(-0.4, 0.6) + y.clamp(min=0.1),
    "tensor_clamp": lambda x, y: x.clamp(y - 0.3, y + 0.3),
    "minimum": lambda x, y: torch.minimum(x, y) + torch.maximum(x, -y),
    "where": lambda x, y: torch.where(x > 0.1, y, 2 * x),
    "masked_fill": lambda x, y: x.masked_fill((y < 0.1) & ~(x >= 0.5) | (y > 0.9), 0.7),
    "huber": lambda x, y: functional.huber_loss(x, y, reduction="none", delta=0.6),
    "smooth_l1": lambda x, y: functional.smooth_l1_loss(x, y, reduction="none"),
    "mse": lambda x, y: functional.mse_loss(x, y, reduction="none"),
}

ALONG_FEATURES = {
    "sum": lambda x, y: x * y.sum(1, keepdim=True),
    "mean": lambda x, y: (grid(x) + grid(y).mean(1, keepdim=True)).flatten(1),
    "std": lambda x, y: x * y.std(1, keepdim=True),
    "norm": lambda x, y: functional.normalize(x + 0.1),
    "max": lambda x, y: x * y.max(1, keepdim=True).values + x.amin(1, keepdim=True),
    "any": lambda x, y: x * (y > 0.5).any(1, keepdim=True) + (x > -0.5).all(1, keepdim=True),
    "cumsum": lambda x, y: x.cumsum(1),
    "softmax": lambda x, y: grid(x).softmax(1).flatten(1) + y.softmax(-1),
    "log_softmax": lambda x, y: x.log_softmax(1),
    "masked_softmax": lambda x, y: x.masked_fill(y < y.mean(1, keepdim=True) - 0.01, -torch.inf).softmax(1),
    "logsumexp": lambda x, y: x * y.logsumexp(1, keepdim=True),
    "gather": lambda x, y: x + x.gather(1, y.argmax(1, keepdim=True)),
    "scatter": lambda x, y: x.scatter(1, y.argmin(1, keepdim=True), y[:, :1]),
    "scatter_add": lambda x, y: y.scatter_add(1, (2.5 + 2.4 * y.tanh()).long(), x),
    "one_hot": lambda x, y: x + y * functional.one_hot(x.argmax(1), WIDTH),
    "index_by_sample": lambda x, y: x * y[rows(x), x.argmax(1)][:, None],
    "index_by_list": lambda x, y: x[:, [2, 0, 0, 5, 1, 3]],
    "assign_columns": with_columns_assigned,
    "assign_by_sample": with_one_entry_assigned,
    "assign_by_mask": with_masked_entries_assigned,
    "sort": lambda x, y: (x + 0.3 * y).sort(1).values,
    "argsort": lambda x, y: x.gather(1, y.argsort(1, descending=True)),
    "topk": lambda x, y: torch.cat([(x - 0.3 * y).topk(4).values, y.topk(2, largest=False).values], 1),
    "concatenate": lambda x, y: torch.cat([y[:, 4:], x[:, ::2], x[:, 1:2]], 1),
    "split": lambda x, y: torch.cat(x.split([1, 3, 2], 1)[::-1], 1),
    "stack": lambda x, y: torch.stack([x, y]).amin(0) + torch.stack([x, y], 2)[..., 1],
    "transpose": lambda x, y: grid(x).transpose(1, 2).reshape(-1, WIDTH),
    "flip": lambda x, y: x.flip(1),
    "repeat": lambda x, y: x[:, :2].repeat(1, 3) + y[:, 3:].repeat_interleave(2, 1),
    "pairs": lambda x, y: (x[:, :, None] - y[:, None, :]).square().mean(2),
    "product_by_sample": lambda x, y: (grid(x) @ grid(y).transpose(1, 2) @ grid(x)).flatten(1),
    "normal": lambda x, y: Normal(x, positive(y)).log_prob(y) + Normal(y, positive(x)).entropy(),
    "normal_kl": lambda x, y: kl_divergence(Normal(x, positive(y)), Normal(y, 1.5)),
    "categorical": lambda x, y: y * Categorical(logits=x).log_prob(y.argmax(1))[:, None],
    "categorical_entropy": lambda x, y: y * Categorical(probs=x.softmax(1)).entropy()[:, None],
}

OVER_THE_BATCH = {
    "batch_mean": lambda x, y: x * (1 + y.mean(0)),
    "batch_standardise": lambda x, y: (x - x.mean()) / (x.std() + 0.1),
    "batch_variance": lambda x, y: x / (y.var(0, correction=0) + 0.5).sqrt(),
    "batch_sum": lambda x, y: x * len(x) / y.exp().sum(),
    "batch_max": lambda x, y: x * (y - 5).max() + (x + 5).amin(0),
    "batch_mean_by_mask": lambda x, y: x * (1 + y[y > y.mean()].mean()),
    "batch_softmax": lambda x, y: len(x) * x.softmax(0),
}

FUNCTIONS = POINTWISE | ALONG_FEATURES | OVER_THE_BATCH


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.scalar = nn.Parameter(torch.tensor(0.3))
        self.vector = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        return self.scalar.exp() * x + self.vector.softmax(0)


class Embedding(nn.Embedding):
    def forward(self, x):
        return x * super().forward(x.argmax(1))


class Matrix(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH) / 3)

    def forward(self, x):
        return x @ self.weight + x.tanh() @ self.weight.T


MODULES = {
    "linear": lambda: nn.Linear(WIDTH, WIDTH, bias=False),
    "hidden_layer": lambda: nn.Sequential(nn.Linear(WIDTH, 37), nn.ReLU(), nn.Linear(37, WIDTH)),
    "linear_on_three_axes": lambda: nn.Sequential(nn.Unflatten(1, (2, 3)), nn.Linear(3, 3), nn.Flatten()),
    "matrix": Matrix,
    "gain": Gain,
    "embedding": lambda: Embedding(WIDTH, WIDTH),
    "layer_norm": lambda: nn.LayerNorm(WIDTH, eps=0.01),
    "rms_norm": lambda: nn.RMSNorm(WIDTH, eps=0.01),
    "batch_norm": lambda: nn.BatchNorm1d(WIDTH, eps=0.01),
}

NAMES = [*FUNCTIONS, *MODULES]
