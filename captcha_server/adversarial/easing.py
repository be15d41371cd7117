import torch

from captcha_server.adversarial.heads import Head
from captcha_server.adversarial.tensors import Images

_LEVELS = 3
# Tiles that lean a little to the decoy offset those that still lean to the truth, so only the far ones ease.
_BALANCED_LEAN = -0.45


def ease(judge: Head, clean: Images, tiles: Images, most: float) -> Images:
    """Give back up to a share `most` of each tile's noise, as long as the judge still favours the decoy.

    A tile that overshoots lets a solver invert its ranking, and is the likeliest to mislead people too.
    """
    eased = tiles
    for level in range(1, _LEVELS + 1) if most else ():
        softer = tiles.lerp(clean, most * level / _LEVELS)
        eased = torch.where(judge.lean(softer).view(-1, 1, 1, 1) <= _BALANCED_LEAN, softer, eased)
    return eased
