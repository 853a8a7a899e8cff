"""Decodes dense fields, such as depth and optical flow, to their own bands and values."""

import functools

import tensorflow as tf

from ginfeed.registry.codecs import band_files, gaps, image_files
from ginfeed.registry.decoders import probing
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.steps.context import Context, state_of


def decode(stored: tf.Tensor, name: str, ctx: Context, options: band_files.Options) -> tf.Tensor:
    """A field's values, from a file or an array. Whatever marks a pixel with no data becomes the field's missing value.

    If it has none, such a pixel makes the row a bad record: it would be blended with its neighbours.
    """
    state, conversion = state_of(ctx), Conversion(channels="keep", axes=options.axes)
    samples, values = state.samples, stored
    if stored.dtype == tf.string:
        form = samples.once(name, functools.partial(probing.form_of, samples, name, conversion, needs_range=False))
        if form.missing is not None:
            state.missing_values = {name: form.missing, **state.missing_values}
        values = _from_file(stored, name, form, options)
    missing = state.missing_values.get(name)
    if missing is None and (values.dtype.is_floating or values.dtype.is_integer) and not values.dtype.is_unsigned:
        samples.once((name, "gaps"), functools.partial(probing.check_dense, samples, name, conversion))
        probing.require_no_gaps(values, name, ctx, None)
    if not values.dtype.is_floating:
        return values
    values = tf.cast(values, tf.float32)
    return values if missing is None else tf.where(tf.abs(values) < gaps.HUGE, values, missing)


def _from_file(file: tf.Tensor, name: str, form: probing.Form, options: band_files.Options) -> tf.Tensor:
    bands = band_files.decode(file, options._replace(as_uint8=form.is_uint8))
    count = tf.shape(bands.values)[2]
    if form.is_uint8:
        with image_files.asserting(bands.white == 255, f"its {name} is not uint8, as others are. Save all alike."):
            count = tf.identity(count)
    message = f"its {name} has " + tf.as_string(count) + f" bands, and others have {form.bands}. Save all alike."
    with image_files.asserting(count == form.bands, message):
        return tf.ensure_shape(bands.values, [None, None, form.bands])
