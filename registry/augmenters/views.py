"""Several views or branches of one example, for contrastive and consistency training."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.step import Step

ViewCount = Annotated[int, Between(1, 64), DECIDES_A_SHAPE]


@augmenter("views", needs=None)
def views(example: Example, ctx: Context, *, count: ViewCount = 2) -> list[Example]:
    """Makes several views of an example, which the later steps augment independently, as for SimCLR.

    The views become axis 1 of the batch, unless `join_views` follows. It does the job of calling one torchvision
    transform several times on an image. torchvision and timm have no counterpart.

    Args:
        count: The number of views, from 1 to 64.
    """
    return [example] * count


@augmenter("branches", needs=None, makes_branches=True)
def branches(example: Example, ctx: Context, *, steps: Mapping[str, Sequence[Step]]) -> Mapping[str, Sequence[Step]]:
    """Augments one decoded example in several ways, each with its own steps, size, views and draws, as for DINO.

    The branch 'local' gives `local_image` in place of `image`, and likewise for masks and boxes. Augmenters after this
    step apply to each branch. torchvision and timm have no counterpart.

    Args:
        steps: The list of augmenters for each branch's name. At most 16 branches.
    """
    return steps
