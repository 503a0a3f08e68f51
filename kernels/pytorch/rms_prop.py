"""An RMSprop whose learning rate may be a tensor on any device, which a CUDA graph needs."""

from typing import Any

import torch


class RmsProp(torch.optim.RMSprop):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        parameters, alpha = group["params"], group["alpha"]
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter]["square_avg"] = torch.zeros_like(parameter)
        gradients = [parameter.grad for parameter in parameters]
        averages = [self.state[parameter]["square_avg"] for parameter in parameters]
        torch._foreach_mul_(averages, alpha)
        torch._foreach_addcmul_(averages, gradients, gradients, 1 - alpha)
        divisors = torch._foreach_sqrt(averages)
        torch._foreach_add_(divisors, group["eps"])
        torch._foreach_mul_(gradients, group["lr"])
        torch._foreach_addcdiv_(parameters, gradients, divisors, -1)
