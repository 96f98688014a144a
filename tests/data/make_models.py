"""Makes the tiny random models in `models/`, one for each kind of checkpoint that has no small public example.

Run it where sentence-transformers is installed, and then `record_references.py`:  python tests/data/make_models.py
"""

import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors

FOLDER = Path(__file__).with_name("models")
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
SIZES = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "vocab_size": 31, "pad_token_id": 1}
MODERN = SIZES | {"num_hidden_layers": 5, "local_attention": 8, "bos_token_id": 0, "eos_token_id": 2}
MODERN |= {"cls_token_id": 0, "sep_token_id": 2}


def save(model, folder, **options):
    # Far from how training starts, so that every part of the model shows in its scores.
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.6)
    model.save_pretrained(folder, **options)
    vocabulary = {token: id_ for id_, token in enumerate([*SPECIAL, *"abcdefghijklmnopqrstuvwxyz."])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=200)
    wrapped.model_input_names = ["input_ids", "attention_mask"]
    wrapped.save_pretrained(folder)


def save_with_modules(kind, model, name, *head):
    with tempfile.TemporaryDirectory() as scratch:
        save(model, scratch)
        for weights in torch.nn.Sequential(*head).parameters():
            torch.nn.init.normal_(weights, std=0.6)
        kind(modules=[modules.Transformer(scratch), *head]).save(str(FOLDER / name), create_model_card=False)


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    biased = {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "classifier_bias": True}
    config = transformers.ModernBertConfig(**MODERN, **biased, classifier_pooling="mean", num_labels=2)
    save(transformers.ModernBertForSequenceClassification(config), FOLDER / "modernbert-shards", max_shard_size="8KB")
    config = transformers.MPNetConfig(**SIZES, num_hidden_layers=2, max_position_embeddings=202, num_labels=1)
    save(transformers.MPNetForSequenceClassification(config), FOLDER / "mpnet")
    # The head that the Ettin rerankers have.
    save_with_modules(
        CrossEncoder,
        transformers.ModernBertModel(transformers.ModernBertConfig(**MODERN)),
        "modernbert-modules",
        modules.Pooling(8, "cls"),
        modules.Dense(8, 8, bias=False, activation_function=torch.nn.GELU()),
        modules.LayerNorm(8),
        modules.Dense(8, 1, activation_function=torch.nn.Identity(), module_output_name="scores"),
    )
    save_with_modules(
        SentenceTransformer,
        transformers.MPNetModel(config),
        "mpnet-embedder",
        modules.Pooling(8, "mean"),
        modules.Dense(8, 6, use_residual=True),
        modules.Normalize(),
    )
