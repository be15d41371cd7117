"""The CAPTCHA_* environment variables, parsed once and passed down."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from platformdirs import user_data_path

from captcha_server.balance import MIN_PAIRS
from captcha_server.errors import CaptchaError
from captcha_server.redaction import register_secret

_SECRET_VARIABLES = ("CAPTCHA_METRICS_TOKEN", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "PGPASSWORD")
_SOLVERS = (
    "google/siglip2-base-patch16-224",
    "google/siglip-base-patch16-224",
    "timm/vit_base_patch32_clip_224.openai",
    "timm/efficientnet_b0.ra_in1k",
)


class Settings(msgspec.Struct, frozen=True, rename=lambda name: f"CAPTCHA_{name.upper()}"):
    data_dir: Path = msgspec.field(default_factory=lambda: user_data_path("captcha-server"))
    database_url: str | None = None
    models_dir: Path | None = None
    device: Annotated[str, Meta(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    batch_size: Annotated[int, Meta(ge=1, le=1024)] | None = None
    pool_depth: Annotated[int, Meta(ge=MIN_PAIRS)] = 50
    scenes: Annotated[int, Meta(ge=2 * MIN_PAIRS, le=10**6)] = 1800
    tile_showings: Annotated[int, Meta(ge=1, le=10**9)] = 500
    tile_days: Annotated[float, Meta(gt=0)] = 7
    tuning_scenes: Annotated[int, Meta(ge=32, le=10**7)] = 16_000
    solvers: Annotated[
        str, Meta(pattern=r"^[^,@]+(@([3-9]\d|[1-9]\d\d))?(,[^,@]+(@([3-9]\d|[1-9]\d\d))?)*$")
    ] = ",".join(_SOLVERS)
    audit_sample: Annotated[int, Meta(ge=0, le=2400)] = 120
    challenge_seconds: Annotated[int, Meta(ge=1, le=3600)] = 180
    token_seconds: Annotated[int, Meta(ge=1, le=3600)] | None = None
    grid_hashes: Annotated[int, Meta(ge=1, le=10**7)] = 60_000
    free_passes: Annotated[int, Meta(ge=10, le=10**7)] = 240
    proof_hashes: Annotated[int, Meta(ge=1, le=10**5)] = 600
    proof_seconds: Annotated[int, Meta(ge=0, le=600)] = 20
    trusted_proxies: Annotated[int, Meta(ge=0, le=10)] = 0
    test_keys: bool = False
    metrics_token: Annotated[str, Meta(pattern=r"^[\w.~+/-]{16,}=*$")] | None = None
    log_format: Literal["text", "json"] = "text"

    def __repr__(self) -> str:
        fields = msgspec.structs.asdict(self)
        fields |= {name: "***" for name in ("database_url", "metrics_token") if fields[name]}
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in fields.items())})"

    def device_file(self, suffix: str) -> Path:
        """State that generators share only if they run on the same device."""
        return self.data_dir / f"{self.device.replace(':', '')}.{suffix}"

    @property
    def solver_models(self) -> list[str]:
        return list(dict.fromkeys(model.strip() for model in self.solvers.split(",")))


def read_settings(environment: Mapping[str, str] = os.environ) -> Settings:
    given = {name: value for name, value in environment.items() if value}
    for name in _SECRET_VARIABLES:
        register_secret(given.get(name))
    try:
        return msgspec.convert(
            given, Settings, strict=False, dec_hook=lambda _, text: Path(text).expanduser().absolute()
        )
    except msgspec.ValidationError as error:
        raise CaptchaError(re.sub(r"(.*) - at `\$\.(\w+)`", r"\2 is not valid. \1.", str(error))) from error
