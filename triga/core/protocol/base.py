"""The base class of all messages, and the field types that they share."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _storable_text(limit: int) -> BeforeValidator:
    """Users' programs print anything. This keeps what a database can store, and both ends of an overlong text."""

    def clean(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = value.replace("\0", "\ufffd").encode(errors="replace").decode()
        return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-(limit // 2) :]}"

    return BeforeValidator(clean)


Name = Annotated[str, _storable_text(200)]
Text = Annotated[str, _storable_text(2000)]
StackTrace = Annotated[str, _storable_text(20_000)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Seconds = Annotated[float, Field(ge=0, le=1e9)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]  # SHA-256
BackendName = Literal["opencl", "torch", "fpga"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)


def new_secret() -> str:
    return secrets.token_hex(32)
