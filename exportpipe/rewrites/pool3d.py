"""ExecuTorch lacks 3-D pooling kernels. A box window is a window over each plane, then one across planes."""

import math
from collections.abc import Callable
from typing import Any

import torch

from exportpipe._upstream import previous_pair
from exportpipe._upstream.names import aten
from exportpipe.rewrites.rewrite import rewrite
from exportpipe.rewrites.sizes import per_axis


def _in_two_steps(x: torch.Tensor, pool: Callable[..., Any], options: list[Any], neutral: list[int]) -> Any:
    options = [per_axis(option, 3) for option in options]
    *lead, depth, height, width = x.shape
    planes, *found = pool(x.reshape(math.prod(lead), depth, height, width), *(option[1:] for option in options))
    plane = planes.shape[2:]
    across = [[option[0], rest] for option, rest in zip(options, neutral, strict=True)]
    boxes, *chosen = pool(planes.flatten(2).unsqueeze(1), *across)
    results = [boxes]
    if found:
        within = found[0].flatten(1).gather(1, chosen[0].flatten(1))
        results.append(chosen[0].flatten(1) // math.prod(plane) * (height * width) + within)
    return tuple(result.reshape(*lead, boxes.shape[2], *plane) for result in results)


@rewrite(aten("max_pool3d_with_indices"), backends=["executorch"])
def maximum(
    x: torch.Tensor, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> Any:
    def pool(planes: torch.Tensor, *options: Any) -> Any:
        return aten("max_pool2d_with_indices")(planes, *options, ceil)

    return _in_two_steps(x, pool, [kernel, stride or kernel, padding, dilation], [1, 1, 0, 1])


@rewrite(*previous_pair.lacks_kernel(aten("avg_pool3d")), backends=["executorch"])
def average(
    x: torch.Tensor,
    kernel: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    def pool(planes: torch.Tensor, *options: Any) -> Any:
        return [aten("avg_pool2d")(planes, *options, ceil, count_padding, None if divisor is None else 1)]

    (result,) = _in_two_steps(x, pool, [kernel, stride or kernel, padding], [1, 1, 0])
    return result if divisor is None else result / divisor
