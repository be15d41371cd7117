"""Category names as a language-image model's features, for sorting pictures with no examples."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import normalize

from captcha_server.adversarial.weights import model_file

SIGLIP = "google/siglip-base-patch16-224"


@torch.no_grad()
def name_features(model: str, names: Sequence[str], models_dir: Path | None = None) -> Tensor | None:
    """Unit rows to compare with `Network.embedding`, or None unless the model is a SigLIP."""
    if json.loads(model_file(model, "config.json", models_dir).read_bytes()).get("model_type") != "siglip":
        return None
    import transformers
    from tokenizers import Tokenizer

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    text_model = transformers.SiglipTextModel.from_pretrained(
        model_file(model, "model.safetensors", models_dir).parent
    )
    tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json", models_dir)))
    # SigLIP reads its last position, so it needs the padding that it was trained with.
    length = text_model.config.max_position_embeddings
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=tokenizer.token_to_id("</s>"))
    prompts = [f"a photo of a {name.lower().replace('_', ' ')}" for name in names]
    tokens = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(prompts)])
    return normalize(torch.cat([text_model(part).pooler_output for part in tokens.split(32)]))
