"""The settings that gin files can bind, their defaults, and `Config`, the checked result."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

import tensorflow as tf

from ginfeed.config.data_location import Data, GivenData, as_gin_data, resolve_data
from ginfeed.config.gin_files import Binding, Bindings, GinValue, Macro, Reader, Reference, to_gin_value
from ginfeed.config.gin_search import preset_name
from ginfeed.config.gin_text import as_gin
from ginfeed.config.resolver import Resolver, refuse_schedules
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import (
    CORNERS,
    DENSE,
    FRAME_INDEX,
    PER_PIXEL,
    TILE_FIELDS,
    DeclaredKind,
    Fields,
    Kind,
    Parts,
    kind_by_name,
)
from ginfeed.registry.core.parameters import Between, Count, Positive
from ginfeed.registry.steps.batch_shapes import Shapes
from ginfeed.registry.steps.scheduling import batch_shapes_in
from ginfeed.registry.steps.step import Step

MAX_BATCH_SIZE = 1 << 20

# The macros that the engine reads: annotation and default.
_SETTINGS: dict[str, tuple[object, GinValue]] = {
    "DATA": (str | Mapping[str, str | None] | None, None),
    "DATA_WEIGHTS": (Mapping[str, Annotated[float, Between(0, 1e300)]] | None, None),
    "DATA_CLASS_NAMES": (Mapping[str, Sequence[str]], {}),
    "BATCH_SIZE": (Annotated[int, Between(1, MAX_BATCH_SIZE)] | None, None),
    "SEED": (Annotated[int, Between(0, 2**64 - 1)], 0),
    "DTYPE": (Literal["float32", "bfloat16", "float16", "uint8"], "float32"),
    "ON_ERROR": (Literal["raise", "mask"], "raise"),
    "NUM_CLASSES": (Count | None, None),
    "IGNORE_LABEL": (Annotated[int, Between(-(2**31), 2**31 - 1)], 255),
    "MAX_BOXES": (Annotated[int, Between(1, 100_000)], 100),
    "KEYPOINT_PAIRS": (Sequence[tuple[int, int]] | None, None),
    "CACHE": (Literal[False, True, "disk"], False),
    "CACHE_GB": (Positive, 50.0),
    "EXTRA_FIELDS": (Sequence[str], []),
    "FIELD_KINDS": (Mapping[str, DeclaredKind], {}),
    "FIELD_SCALES": (Mapping[str, Annotated[int, Between(1, 64)]], {}),
    "MISSING_VALUES": (Mapping[str, float | Literal["nan"]], {}),
}
# The fields that no source is asked for, by the parts that the config takes.
_MADE_BY_GINFEED = {None: [CORNERS], "clips": [CORNERS, FRAME_INDEX], "tiles": [CORNERS, *TILE_FIELDS]}

# A slot is a macro for a list of steps, empty by default, which presets put into their lists and overlays fill.
_SLOTS = ("AUGMENT", "AFTER_NORMALIZE", "MIX", "BEFORE_CROP")
# Pipeline's lists of steps, and the families that each takes.
_PHASES = {
    "decode": ("decode",),
    "train": ("augment", "label"),
    "eval": ("augment", "label"),
    "labels": ("label",),
    "mix": ("mix", "augment"),
}
_PIPELINE_DEFAULTS: dict[str, GinValue] = {
    "fields": ["image", "label"],
    "select": [],
    "order": Reference("order.shuffle", "default"),
    "decode": [Reference("decode.image", "default")],
    "train": [],
    "eval": [],
    "labels": [],
    "mix": Macro("MIX", "default"),
}


@dataclasses.dataclass(frozen=True)
class Config:
    """A pipeline's resolved and checked settings: its macros, its lists of steps, and the bindings behind them.

    Each field from `data_weights` to `missing_values` is the macro of that name in capitals.
    """

    data: Data | Mapping[str, Data] | None  # a mapping is a mixture
    data_weights: Mapping[str, float] | None
    data_class_names: Mapping[str, Sequence[str]]
    batch_size: int
    seed: int
    dtype: str
    on_error: str
    num_classes: int | None
    ignore_label: int
    max_boxes: int
    keypoint_pairs: Sequence[tuple[int, int]] | None
    cache: Literal[False, True, "disk"]
    cache_gb: float
    field_kinds: Mapping[str, Kind]
    field_scales: Mapping[str, int]
    missing_values: Mapping[str, float | Literal["nan"]]
    fields: Fields  # to read from the source
    gives_corners: bool  # whether `CORNERS` was asked for too
    select: Sequence[Step]
    order: Step
    steps: Mapping[str, Sequence[Step]]  # by phase: decode, train, eval, labels, mix
    imports: Sequence[str]  # the modules of its `import` lines
    bindings: Mapping[str, Binding]  # those that were used, and the defaults, by key
    values: Mapping[str, Any]  # the resolved value of each of those, of its parameter's own type

    def shapes(self, training: bool) -> Shapes | None:
        """The sizes that batches take turns in, or None if they have one."""
        phases = ("decode", "train", "labels", "mix") if training else ("decode", "eval", "labels")
        found = list(batch_shapes_in([self.steps[phase] for phase in phases]))
        if not found:
            return None
        shapes = found[0].shapes(training)
        for other in found[1:]:
            if other.shapes(training) != shapes:
                raise ConfigError(f"{other.where}: a batch has one shape, and {found[0]!r} decides it. Drop {other!r}.")
        if len(shapes.sizes) == 1:
            return None
        parts = self.fields.parts
        if self.field_scales or parts == "clips" or (parts and shapes.are_buckets):
            raise ConfigError(
                f"{found[0].where}: {found[0]!r} does not go with {parts or 'FIELD_SCALES'}. Bind a size."
            )
        return shapes


def read_config(
    files: Sequence[str | os.PathLike[str]],
    bindings: Bindings,
    data: GivenData | None,
    batch_size: int | None,
    seed: int | None,
    trainer_macros: Mapping[str, Callable[[], object]] | None = None,
) -> Config:
    """Parses, resolves and checks the arguments of `load`. Gin files are read first, then bindings, then keywords.

    `trainer_macros` give the values of those in a trainer's own gin config. Any that these files know count too.
    """
    reader = Reader()
    for file in files:
        reader.read_file(file)
    reader.read_bindings(bindings)
    _refuse_conflicting_overlays(reader.bindings)

    keywords = {"data": as_gin_data(data), "batch_size": batch_size, "seed": seed}
    given = [
        Binding(selector=name.upper(), value=to_gin_value(value, f"{name}="), where=f"load({name}=)", origin="keyword")
        for name, value in keywords.items()
        if value is not None or (name == "data" and data is not None)
    ]
    own = [*_defaults(), *reader.bindings, *given]
    resolver = Resolver([*own, *_from_trainer(trainer_macros or {}, own)], list(_PIPELINE_DEFAULTS))

    setting = {name: resolver.value(name, annotation) for name, (annotation, _) in _SETTINGS.items()}
    for name, value in setting.items():
        refuse_schedules({name: value}, resolver.where(name))
    order = resolver.value("Pipeline.order", Step)
    _check_families([order], "order", ("order",))
    select = resolver.value("Pipeline.select", Sequence[Step])
    _check_families(select, "select", ("select",))
    steps = {phase: resolver.value(f"Pipeline.{phase}", Sequence[Step]) for phase in _PHASES}
    for phase, families in _PHASES.items():
        _check_families(steps[phase], phase, families)
    if steps["mix"] and steps["mix"][0].entry.family != "mix":
        step = steps["mix"][0]
        raise ConfigError(
            f"{step.where}: {step!r} cannot stand in Pipeline.mix before the first mixer. Move it to Pipeline.train."
        )
    if setting["CACHE"] == "disk" and not decodes_files_first(steps["decode"]):
        raise ConfigError(
            f"{resolver.where('CACHE')}: CACHE = 'disk' keeps what @decode.image() makes of the source's files, so "
            "Pipeline.decode must start with that step. Put it first, or bind CACHE = True or False."
        )
    parts = _parts_taken(steps["decode"], select)
    if parts and setting["CACHE"]:
        raise ConfigError(
            f"{resolver.where('CACHE')}: CACHE keeps whole images, and this config reads {parts}. Bind CACHE = False, "
            "and for speed use `ginfeed pack`."
        )
    kinds = setting["FIELD_KINDS"] = _with_scaled(setting["FIELD_KINDS"], setting["FIELD_SCALES"], resolver)
    fields = dict.fromkeys([*resolver.value("Pipeline.fields", Sequence[str]), *setting["EXTRA_FIELDS"], *kinds])
    for name in setting["MISSING_VALUES"]:
        if kinds.get(name, kind_by_name(name)) not in ("image", *DENSE):
            raise ConfigError(
                f"{resolver.where('MISSING_VALUES')}: only an image or a dense field has a missing value, and "
                f"'{name}' is neither. Bind FIELD_KINDS = {dict(kinds) | {name: 'dense'}}"
            )
    source = resolve_data(setting, data, resolver)
    resolver.refuse_unread()
    if setting["BATCH_SIZE"] is None:
        raise ConfigError("The batch size is not set. Start from a preset, bind BATCH_SIZE, or pass batch_size=.")

    scalars = {name.lower(): value for name, value in setting.items() if name not in ("DATA", "EXTRA_FIELDS")}
    return Config(
        data=source,
        fields=Fields((name for name in fields if name not in _MADE_BY_GINFEED[parts]), kinds, parts),
        gives_corners=CORNERS in fields,
        select=select,
        order=order,
        steps=steps,
        imports=reader.imports,
        bindings=resolver.read,
        values=resolver.values,
        **scalars,
    )


def sources_of(config: Config) -> Mapping[str, Data]:
    """Each source by its name in the mixture, or the only one by ''."""
    return config.data if isinstance(config.data, Mapping) else {} if config.data is None else {"": config.data}


def decodes_files_first(decoders: Sequence[Step]) -> bool:
    """Whether the built-in `decode.image` is the only step that sees the bytes of the source's images."""
    return bool(decoders) and decoders[0].entry.name == "decode.image" and decoders[0].entry.is_built_in


def decoder_arguments(config: Config, decoder: str) -> Mapping[str, Any]:
    """What the config binds for a decoder, such as `decode.mask`. Defaults are left out."""
    return next((step.arguments for step in config.steps["decode"] if step.entry.name == decoder), {})


def _parts_taken(decoders: Sequence[Step], selectors: Sequence[Step]) -> Parts:
    takers = [step for step in (*decoders, *selectors) if step.entry.takes]
    if len(takers) > 1:
        raise ConfigError(f"{takers[1].where}: {takers[1]!r} cannot go with {takers[0]!r}. Drop one.")
    for step in decoders[1:]:
        if step.entry.takes:
            raise ConfigError(f"{step.where}: {step!r} must stand first in Pipeline.decode. Move it there.")
    return takers[0].entry.takes if takers else None


def _with_scaled(kinds: Mapping[str, Kind], scales: Mapping[str, int], resolver: Resolver) -> Mapping[str, Kind]:
    """FIELD_KINDS, in which a field of FIELD_SCALES is dense unless its name or that says otherwise."""
    implied: dict[str, Kind] = {name: "dense" for name in scales if kind_by_name(name) == "other"}
    kinds = {**implied, **kinds}
    for name in scales:
        if name == "image" or kinds.get(name, kind_by_name(name)) not in PER_PIXEL:
            raise ConfigError(
                f"{resolver.where('FIELD_SCALES')}: '{name}' cannot have a scale, which is for a mask, a dense field "
                "or a second image that is larger than `image`. Take it out."
            )
    return kinds


def _defaults() -> list[Binding]:
    macros = {name: default for name, (_, default) in _SETTINGS.items()}
    macros |= {slot: [] for slot in _SLOTS}
    return [
        *(Binding(selector=name, value=value, where="default", origin="default") for name, value in macros.items()),
        *(
            Binding(selector="Pipeline", parameter=name, value=value, where="default", origin="default")
            for name, value in _PIPELINE_DEFAULTS.items()
        ),
    ]


def _from_trainer(macros: Mapping[str, Callable[[], object]], own: Sequence[Binding]) -> Iterator[Binding]:
    """The trainer's macros that the pipeline defines or uses. They win over gin files."""
    defined = {binding.key: binding for binding in own if not binding.parameter}
    used = {leaf.name for leaf in tf.nest.flatten([binding.value for binding in own]) if isinstance(leaf, Macro)}
    for name in (name for name in macros if name in defined or name in used):
        where, earlier = f"{name} in your trainer's gin config", defined.get(name)
        value = to_gin_value(macros[name](), where)
        if earlier and earlier.origin != "default" and not earlier.files:
            if earlier.value != value:
                other = f"ginfeed.{name.lower() if earlier.origin == 'keyword' else 'bindings'}"
                raise ConfigError(f"{where} is {as_gin(value)}, and {other} sets it too. Remove one.")
        else:
            yield Binding(selector=name, value=value, where=where, origin="mapping")


def _check_families(steps: Sequence[Step], phase: str, families: Sequence[str]) -> None:
    """Raises if a step is in a list that does not take its family, such as an augmenter among the mixers."""
    for step in steps:
        if step.entry.family not in families:
            lists = _PHASES | {"select": ("select",)}
            phases = [f"Pipeline.{name}" for name, allowed in lists.items() if step.entry.family in allowed]
            phases = [name for name in phases if name != "Pipeline.mix" or step.entry.family == "mix"]
            raise ConfigError(
                f"{step.where}: {step!r} cannot stand in Pipeline.{phase}, which takes @{families[0]}. steps."
                + (f" Move it to {' or '.join(phases)}." if phases else "")
            )


def _refuse_conflicting_overlays(bindings: Sequence[Binding]) -> None:
    """Raises if two overlays fill one slot. In gin the last definition wins, so the first would be silently lost."""
    whole_configs = {file for binding in bindings if binding.selector == "Pipeline" for file in binding.files}

    def overlay_steps(binding: Binding) -> Sequence[GinValue]:
        items = binding.value if isinstance(binding.value, list) else [binding.value]
        is_in_preset = any(file in whole_configs and preset_name(file) for file in binding.files)
        is_overlay = binding.files and binding.files[-1] not in whole_configs and not is_in_preset
        return items if is_overlay and any(isinstance(item, Reference) for item in items) else []

    for slot, winner in {binding.key: binding for binding in bindings if not binding.parameter}.items():
        if not overlay_steps(winner):
            continue
        others = [b for b in bindings if b.key == slot and winner.files[-1] not in b.files]
        others = [b for b in others if not any(by.files and by.files[-1] in b.files[:-1] for by in others)]
        if overridden := [b for b in others if any(item not in overlay_steps(winner) for item in overlay_steps(b))]:
            items = [item for binding in (*overridden, winner) for item in overlay_steps(binding)]
            raise ConfigError(
                f"{winner.where}: this overlay fills {slot}, and so does {overridden[-1].where}. Drop one or, to "
                f"have both, add this binding: {slot} = [{', '.join(dict.fromkeys(map(as_gin, items)))}]"
            )
