"""Keras `fit`.

python examples/train_keras.py --gin_file=cifar10.gin --gin_file=augment/randaugment.gin --workdir=run
"""

import keras
import tensorflow as tf
from absl import app, flags

import ginfeed

GIN_FILES = flags.DEFINE_multi_string("gin_file", ["cifar10.gin"], "A gin file or preset. Later ones win.")
GIN_PARAMS = flags.DEFINE_multi_string("gin_param", [], "A gin line, such as 'BATCH_SIZE = 64'.")
DATA = flags.DEFINE_string("data", "shapes:", "A path or SOURCE:LOCATION. If empty, the config's DATA.")
EVAL_SPLIT = flags.DEFINE_string("eval_split", "test", "The split to evaluate on.")
STEPS = flags.DEFINE_integer("steps", 300, "The step to train up to.")
WORKDIR = flags.DEFINE_string("workdir", None, "Where to keep a checkpoint, and to resume from.")


def make_model(image_shape: tf.TensorShape, num_classes: int | None) -> keras.Model:
    layers = [keras.Input(image_shape)]
    layers += [keras.layers.Conv2D(width, 3, 2, "same", activation="relu") for width in (32, 64, 128)]
    return keras.Sequential([*layers, keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(num_classes)])


def main(_: list[str]) -> None:
    pipe = ginfeed.load(*GIN_FILES.value, data=DATA.value or None, bindings=GIN_PARAMS.value)
    info = pipe.info("train")
    keras.utils.set_random_seed(0)
    model = make_model(info.element_spec["image"].shape[1:], info.num_classes)
    is_one_hot = info.element_spec["label"].shape.rank == 2  # as it is with a mixer
    loss = keras.losses.CategoricalCrossentropy if is_one_hot else keras.losses.SparseCategoricalCrossentropy
    # A plain metric would count the rows that pad the last batch of evaluation.
    model.compile(keras.optimizers.Adam(2e-3), loss(from_logits=True), weighted_metrics=["accuracy"])
    model.optimizer.build(model.trainable_variables)

    step, fingerprint = model.optimizer.iterations, tf.Variable(pipe.fingerprint)
    checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer, fingerprint=fingerprint)
    manager = WORKDIR.value and tf.train.CheckpointManager(checkpoint, WORKDIR.value, max_to_keep=1)
    if manager:
        manager.restore_or_initialize()

    while (start := int(step.numpy())) < STEPS.value:
        # Each call to `fit` starts its dataset again, so each gets one that starts at the right step.
        expected = fingerprint.numpy().decode()
        batches = pipe.make_input_fn("train", start_step=start, expect_fingerprint=expected, as_tuple=True)()
        model.fit(batches, steps_per_epoch=min(STEPS.value - start, 500), shuffle=False, verbose=2)
        if manager:
            manager.save()

    batches = pipe.make_input_fn(EVAL_SPLIT.value, training=False, as_tuple=True)()
    accuracy = model.evaluate(batches, verbose=0, return_dict=True)["accuracy"]
    total = pipe.info(EVAL_SPLIT.value, training=False).num_examples
    print(f"step {step.numpy()}: accuracy {accuracy:.4f} on {total} examples")


if __name__ == "__main__":
    app.run(main)
