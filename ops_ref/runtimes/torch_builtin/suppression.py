from typing import Any

from opconform import implements, register

from . import no_kernel


@implements("torch_builtin", "nms", requires=["torchvision"])
def nms(
    boxes: Any,
    scores: Any,
    *,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> Any:
    import torch
    import torchvision

    grown = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    indices = torchvision.ops.nms(grown, scores, iou_threshold)
    if score_threshold > 0:  # Those that it drops come last, so they suppressed none that stays.
        indices = indices[scores[indices] > score_threshold]
    if max_num > 0:
        indices = indices[:max_num]
    return torch.cat([boxes, scores[:, None]], dim=1)[indices], indices


register(no_kernel("nms", "float16", "bfloat16"))
