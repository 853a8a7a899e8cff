"""Fine-tunes a Hugging Face image classifier with transformers' Trainer. It resumes when it is run again.

python examples/finetune_huggingface.py --data=/data/pets --workdir=run
"""

import transformers
from absl import app, flags

import ginfeed

MODEL = flags.DEFINE_string("model", "google/vit-base-patch16-224", "A name on the hub, or a folder.")
DATA = flags.DEFINE_string("data", "shapes:", "A path or SOURCE:LOCATION.")
GIN_PARAMS = flags.DEFINE_multi_string("gin_param", [], "A gin line, such as 'BATCH_SIZE = 64'.")
EVAL_SPLIT = flags.DEFINE_string("eval_split", "validation", "The split to evaluate on.")
STEPS = flags.DEFINE_integer("steps", 20, "The step to train up to.")
WORKDIR = flags.DEFINE_string("workdir", "run", "Where to keep checkpoints, and to resume from.")


def accuracy(evaluated: transformers.EvalPrediction) -> dict[str, float]:
    return {"accuracy": (evaluated.predictions.argmax(1) == evaluated.label_ids).mean()}


def main(_: list[str]) -> None:
    config = transformers.AutoConfig.from_pretrained(MODEL.value)
    # ViT was trained on pixels from -1 to 1. A model's preprocessor_config.json has its own statistics.
    lines = [f"IMAGE_SIZE = {config.image_size}", "MEAN = (0.5, 0.5, 0.5)", "STD = (0.5, 0.5, 0.5)", "BATCH_SIZE = 16"]
    pipe = ginfeed.load("pretrained.gin", data=DATA.value, bindings=[*lines, *GIN_PARAMS.value])
    train, evaluation = pipe.iterate_torch("train"), pipe.iterate_torch(EVAL_SPLIT.value, training=False)

    info = pipe.info("train")
    names = info.class_names or [str(number) for number in range(info.num_classes)]
    transformers.set_seed(0)
    model = transformers.AutoModelForImageClassification.from_pretrained(
        MODEL.value, id2label=dict(enumerate(names)), ignore_mismatched_sizes=True
    )
    args = transformers.TrainingArguments(
        WORKDIR.value, max_steps=STEPS.value, learning_rate=2e-4, save_steps=10, save_total_limit=2
    )
    trainer = ginfeed.huggingface.Trainer(
        model, args, train_dataset=train, eval_dataset=evaluation, compute_metrics=accuracy
    )
    trainer.train(transformers.trainer_utils.get_last_checkpoint(WORKDIR.value))
    result = trainer.evaluate()["eval_accuracy"]
    total = pipe.info(EVAL_SPLIT.value, training=False).num_examples
    print(f"step {trainer.state.global_step}: accuracy {result:.4f} on {total} examples")


if __name__ == "__main__":
    app.run(main)
