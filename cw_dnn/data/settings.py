"""Settings with bounds, as recipes and weights files hold them."""

from typing import Any, Self

import msgspec
from msgspec import Meta

from cw_dnn.data.errors import InputError


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each field is annotated with `within`."""

    @classmethod
    def read(cls, values: Any, origin: str) -> Self:
        """Check a file's table. `origin` names it in messages."""
        try:
            settings = msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{origin}: {error}. The keys are: {', '.join(cls.__struct_fields__)}.") from error
        ranges = {key: tuple(sorted(value)) for key, value in settings.as_dict().items() if isinstance(value, tuple)}
        return settings.changed(**ranges)

    def as_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)

    def changed(self, **values: Any) -> Self:
        return msgspec.structs.replace(self, **values)

    def ratio(self, key: str) -> float:
        """Return a setting over its default, or 1 if these settings have no such key."""
        return getattr(self, key, 1) / getattr(type(self)(), key, 1)


def within(low: float, high: float) -> Any:
    return Meta(ge=low, le=high)
