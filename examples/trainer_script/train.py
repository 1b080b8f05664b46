"""An ordinary Hugging Face Trainer script: LoRA on a small encoder. It knows nothing of the sweep."""

from dataclasses import dataclass

from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class ModelArguments:
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    file: str = "texts.csv"
    examples: int = 600
    layers: int = 6
    lora_rank: int = 8


given, training = HfArgumentParser((ModelArguments, TrainingArguments)).parse_args_into_dataclasses()
set_seed(training.seed)
tokenizer = AutoTokenizer.from_pretrained(given.encoder)
with training.main_process_first():
    texts = Dataset.from_csv(given.file).class_encode_column("label").select(range(given.examples))
    tokens = texts.map(lambda rows: tokenizer(rows["text"], truncation=True, max_length=32), batched=True)
    splits = tokens.train_test_split(0.2, seed=0)

backbone = AutoModelForSequenceClassification.from_pretrained(
    given.encoder, num_labels=texts.features["label"].num_classes, num_hidden_layers=given.layers
)
model = get_peft_model(backbone, LoraConfig(task_type="SEQ_CLS", r=given.lora_rank, lora_alpha=2 * given.lora_rank))
trainer = Trainer(
    model, training, train_dataset=splits["train"], eval_dataset=splits["test"], processing_class=tokenizer
)
trainer.train()
trainer.save_model()
