"""Small random scorers, saved as transformers saves the real ones."""

import json

WORDS = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    *"abcdefghijklmnopqrstuvwxyz",
    *(f"##{x}" for x in "abcdefghijklmnopqrstuvwxyz"),
]


def write_scorer(transformers, folder, labels=None, window=64, pooling=None, seed=0):
    """An encoder, or with `labels` a classifier."""
    transformers.set_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), max_position_embeddings=window, initializer_range=0.5, **sizes
    )
    if labels:
        config.id2label = dict(enumerate(labels))
    (transformers.BertForSequenceClassification if labels else transformers.BertModel)(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)}).save_pretrained(folder)
    if pooling:
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text(json.dumps({pooling: True}))
        (folder / "modules.json").write_text(json.dumps([{"path": "1_Pooling", "type": "models.Pooling"}]))
    return str(folder)


def directly(transformers, auto_class, name):
    """A function from one text, or one pair, to the model's output."""
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), auto_class.from_pretrained(name).eval()
    model.requires_grad_(False)
    return lambda *texts: model(
        **tokenizer(*([text] for text in texts), return_tensors="pt"), output_hidden_states=True
    )
