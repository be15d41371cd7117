"""Category names as a language-image model's features, for sorting pictures with no examples."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import normalize

from captcha_server.adversarial.weights import model_file

SIGLIP = "google/siglip-base-patch16-224"


@torch.no_grad()
def name_features(model: str, names: Sequence[str], models_dir: Path | None = None) -> Tensor | None:
    """Unit rows to compare with `Network.embedding`, or None unless the model is a SigLIP."""
    if json.loads(model_file(model, "config.json", models_dir).read_bytes()).get("model_type") != "siglip":
        return None
    import transformers  # Seconds of start-up that other models need not pay.

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    text_model = transformers.SiglipTextModel.from_pretrained(
        model_file(model, "model.safetensors", models_dir).parent
    )
    prompts = [f"a photo of a {name.lower().replace('_', ' ')}" for name in names]
    tokens = padded_tokens(model, prompts, text_model.config.max_position_embeddings, models_dir)
    return normalize(torch.cat([text_model(part).pooler_output for part in tokens.split(32)]))


def padded_tokens(model: str, prompts: Sequence[str], length: int, models_dir: Path | None = None) -> Tensor:
    """SigLIP reads its last position, so it needs the padding that it was trained with."""
    tokenizer = Tokenizer.from_file(str(model_file(model, "tokenizer.json", models_dir)))
    # SigLIP 2's file names its padding. The first SigLIP's does not, and it pads with its end mark.
    pad_id = tokenizer.padding["pad_id"] if tokenizer.padding else tokenizer.token_to_id("</s>")
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(length=length, pad_id=pad_id)
    return torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(prompts)])
