"""Hold bands of many windows at once.

A window's optimum is x_t = clamp(x_{t-1}, low_t, high_t), whatever it starts from. Let r(k, c)
be the x with f_t'(x) + ... + f_k'(x) = c. From the last slot e, going down k = e - 1, ..., t:

    low  = r(e, -up);   low  = clamp(low,  r(k, -up - down), r(k, 0))
    high = r(e, down);  high = clamp(high, r(k, 0), r(k, up + down))

Windows lie along the last dimension, so that every operation runs on contiguous rows.
"""

import torch
from torch import Tensor

from oco_core.smoothed.solvers.exact.chain import Chain
from oco_core.smoothed.solvers.exact.clamps import compose
from oco_core.smoothed.solvers.exact.sweep import swept_bands

# A tensor operation costs about as much as this many slots of the sweep, or this many elements.
_SWEPT_WINDOWS = 12
_SWEPT_SLOTS = {True: 768, False: 256}
_BLOCK = 1 << 15


def hold_bands(chain: Chain, targets: Tensor, keep: int) -> Tensor:
    """The bands (2, keep, windows) of the first slots of `targets` (slots, windows).

    A NaN target has no hitting cost, so x holds there.
    """
    origin = targets[0]
    centred = targets - origin  # sums of targets would lose digits to a large offset
    ragged = centred.sum(0).isnan()
    if not ragged.any():
        return chain.restrict(_full_bands(chain, centred, origin, keep))
    bands = targets.new_empty(2, keep, len(ragged))
    if not ragged.all():
        bands = _full_bands(chain, centred.nan_to_num_(), origin.nan_to_num(), keep)
    bands[..., ragged] = _bands_across_gaps(chain, targets[:, ragged], keep)
    return chain.restrict(bands)


def _bands_across_gaps(chain: Chain, targets: Tensor, keep: int) -> Tensor:
    """Close the gaps by packing the known targets at the end, where earlier slots cannot matter."""
    known = ~targets.isnan()
    length = max(int(known.sum(0).max()), 1)
    place = (length - known.flip(0).cumsum(0).flip(0)).clamp_(max=length - 1)
    origin = targets.nanmean(0).nan_to_num_()
    packed = targets.new_zeros(length, targets.shape[1])
    packed.scatter_add_(0, place, (targets - origin).nan_to_num_())
    place, known = place[:keep], known[:keep]
    bands = _full_bands(chain, packed, origin, int((place * known).max()) + 1)
    bands = bands.gather(1, (place * known).expand(2, -1, -1))
    return bands.where(known, bands.new_tensor([-torch.inf, torch.inf]).view(2, 1, 1))


def _full_bands(chain: Chain, centred: Tensor, origin: Tensor, keep: int) -> Tensor:
    if chain.whole and not chain.even:  # here the kinks depend on where the whole numbers lie
        centred, origin = centred + origin.frac(), origin.trunc()
    slots, windows = centred.shape
    if windows <= _SWEPT_WINDOWS or min(slots, keep * 8) > _SWEPT_SLOTS[chain.even]:
        return swept_bands(chain, centred)[:, :keep] + origin
    solve = _even_bands if chain.even else _uneven_bands
    bands = centred.new_empty(2, keep, windows)
    block = max(_BLOCK // (keep if chain.even else slots), 64) if bands.is_cpu else windows
    for first in range(0, windows, block):
        part = slice(first, first + block)
        torch.add(solve(chain, centred[:, part], keep), origin[part], out=bands[..., part])
    return bands


def _even_bands(chain: Chain, targets: Tensor, keep: int) -> Tensor:
    """With equal weights r(k, c) is a mean of the targets and c; dropping one updates it."""
    slots = len(targets)
    up, down = chain.up / chain.over, chain.down / chain.over
    levels = targets.new_tensor([-up - down, 0.0, up + down, -up, down]).view(5, 1, 1)
    lengths = torch.arange(slots, slots - keep, -1, dtype=targets.dtype, device=targets.device)
    sums = targets[:keep].clone()
    sums[-1] += targets[keep:].sum(0)
    for later, row in zip(sums.unbind()[:0:-1], sums.unbind()[-2::-1], strict=True):
        row += later
    means = torch.addcmul(levels / lengths[:, None], sums, lengths[:, None].reciprocal())
    roots, bands = means[:3], means[3:]
    for length in range(slots - 1, 0, -1):
        rows = min(slots - length, keep)
        root = roots[:, :rows].lerp_(targets[length : length + rows], -1 / length)
        bands[:, :rows].clamp_(root[:2], root[1:])
    return bands


def _uneven_bands(chain: Chain, targets: Tensor, keep: int) -> Tensor:
    """The slope of the cost-to-go at each kink tells on which side of it a band's end lies.

    That fixes every slot's weight, and r(k, c) is a weighted mean.
    """
    up, down = chain.up, chain.down
    kinks = chain.kinks(targets)
    ends = targets.new_tensor([-up, down]).view(2, 1, 1, 1)
    slopes = torch.zeros_like(kinks)
    bands = targets.new_empty(2, keep, targets.shape[1])
    for slot in reversed(range(len(targets))):
        slopes.clamp_(-up, down).add_(chain.slope(kinks, targets[slot]))
        if slot < keep:
            passed = (slopes[:, slot:] <= ends).to(targets.dtype)
            bands[:, slot] = _weighted_band(chain, targets[slot:], kinks[:, slot:], passed)
    return bands


def _weighted_band(chain: Chain, targets: Tensor, kinks: Tensor, passed: Tensor) -> Tensor:
    """The first slot's band (2, windows), given the kinks that each end has passed."""
    up, down = chain.up, chain.down
    extra = passed.mul_((chain.over - chain.under) / len(kinks))
    shares = extra.sum(1).add_(chain.under).cumsum_(1).reciprocal_().flip(1)
    totals = extra.mul_(kinks).sum(1).add_(targets, alpha=chain.under).cumsum_(1).flip(1)
    levels = targets.new_tensor([[-up - down, 0.0], [0.0, up + down]]).view(2, 2, 1, 1)
    roots = totals + levels
    roots[:, :, 0] = totals[:, 0] + targets.new_tensor([[-up], [down]])
    return compose(roots.mul_(shares).transpose(1, 2))[0]
