"""A small vision-language model, asked about each tile in words."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from captcha_server.adversarial.batching import Batcher
from captcha_server.adversarial.weights import model_folder
from captcha_server.audit.playing import Grids, Scores

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FILES = (
    "config.json",
    "model.safetensors",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.json",
)
_ON_A_CORPUS = "Is there a {} in this picture? Answer yes or no."
_ON_SCENES = "Two objects overlap in this picture. Is the {} in front of the other? Answer yes or no."


class VisionLanguageModel:
    def __init__(self, device: torch.device, models_dir: Path | None = None) -> None:
        folder = model_folder(MODEL, FILES, models_dir)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._processor = transformers.AutoProcessor.from_pretrained(folder)
        self._model: Any = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=torch.float32
        )
        self._batcher = Batcher(f"The model {MODEL}")
        self._batcher.run(lambda: self._model.to(device))
        self._yes, self._no = (
            self._processor.tokenizer.encode(word, add_special_tokens=False)[0] for word in (" Yes", " No")
        )

    def scores(
        self, grids: Grids, pictures: Sequence[Image.Image], are_scenes: bool, tick: Callable[[], object]
    ) -> Scores:
        """The log odds of a yes, for the two questions that each picture appears under."""
        scores = np.zeros(grids.asked.shape)
        for row, picture in enumerate(pictures):
            questions = grids.asked[row].nonzero()[0]
            names = [grids.names[question] for question in questions]
            scores[row, questions] = self._batcher.run(
                partial(self._ask, picture, names, _ON_SCENES if are_scenes else _ON_A_CORPUS)
            )
            tick()
        return scores

    @torch.no_grad()
    def _ask(self, picture: Image.Image, names: Sequence[str], wording: str) -> list[float]:
        seen, odds = None, []
        for name in names:
            # A category's name must not pass for one of the model's control tokens.
            question = wording.format(name.replace("<", " "))
            chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
            prompt = self._processor.apply_chat_template(chat, add_generation_prompt=True)
            # A tile is smaller than one of the crops that it would otherwise be split into.
            inputs = self._processor(
                text=prompt, images=[picture], do_image_splitting=False, return_tensors="pt"
            )
            inputs = inputs.to(self._model.device)
            if seen is None:  # Encoding the picture is most of the work, and serves both questions.
                seen = torch.cat(list(self._model.get_image_features(inputs["pixel_values"]).pooler_output))
            tokens = self._model.get_input_embeddings()(inputs["input_ids"])
            tokens[inputs["input_ids"] == self._model.config.image_token_id] = seen
            logits = self._model(inputs_embeds=tokens, logits_to_keep=1, use_cache=False).logits[0, -1]
            odds.append(float(logits[self._yes] - logits[self._no]))
        return odds
