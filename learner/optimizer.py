"""PyTorch's fused Adam, with its moments held by parameter name.

`torch.optim.Adam` imports the compiler, which adds 1.1 s to the 1.6 s of importing PyTorch.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Iterable[tuple[str, nn.Parameter, float]]) -> None:
        """`parameters` are (name, parameter, learning rate) triples."""
        self._groups: dict[float, dict[str, nn.Parameter]] = {}
        self._learning_rates: dict[float, Tensor] = {}
        self.state: dict[str, Tensor] = {}
        for name, parameter, learning_rate in parameters:
            self._groups.setdefault(learning_rate, {})[name] = parameter
            if learning_rate not in self._learning_rates:
                # A CUDA graph reads a 0-d tensor at each replay, and a number only at capture.
                self._learning_rates[learning_rate] = parameter.new_full(
                    (), learning_rate, dtype=torch.float32
                )
            # The fused kernel reads raw memory, so the moments must have their parameter's layout.
            self.state[f"{name}/exp_avg"] = torch.zeros_like(parameter)
            self.state[f"{name}/exp_avg_sq"] = torch.zeros_like(parameter)
            self.state[f"{name}/step"] = parameter.new_zeros((), dtype=torch.float32)

    def scale_learning_rates(self, factor: float) -> None:
        """Set each learning rate to `factor` times its initial value."""
        for initial_rate, rate in self._learning_rates.items():
            rate.fill_(initial_rate * factor)

    @torch.no_grad()
    def step(self) -> None:
        """Update the parameters that have a gradient, and clear the gradients."""
        for learning_rate, group in self._groups.items():
            gradients = {name: p.grad for name, p in group.items() if p.grad is not None}
            exp_avgs, exp_avg_sqs, steps = (
                [self.state[f"{name}/{key}"] for name in gradients]
                for key in ("exp_avg", "exp_avg_sq", "step")
            )
            adam(
                [group[name] for name in gradients],
                list(gradients.values()),
                exp_avgs,
                exp_avg_sqs,
                [],
                steps,
                fused=True,
                capturable=True,
                lr=self._learning_rates[learning_rate],
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=0,
                amsgrad=False,
                maximize=False,
            )
            for parameter in group.values():
                parameter.grad = None
